"""Nebius AI Cloud, through the REST gateway of its gRPC API."""
