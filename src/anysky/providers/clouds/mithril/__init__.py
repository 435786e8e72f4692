"""Mithril."""
