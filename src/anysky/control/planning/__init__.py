"""Gathers what the planner needs from providers and stores, and calls it."""
