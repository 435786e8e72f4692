"""Budgets, quotas and costs, and the reconciler that enforces the limits."""
