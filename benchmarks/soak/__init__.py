"""Keeps a server busy for an hour, and checks that nothing in it grows. Run it with `make soak`."""
