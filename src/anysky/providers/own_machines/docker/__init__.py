"""Containers on the user's own Docker engine."""
