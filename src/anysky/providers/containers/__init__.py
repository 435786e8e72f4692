"""Nodes that are containers: on any provider's machine, or rented as such."""
