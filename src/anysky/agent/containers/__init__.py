"""A node that is a container on this machine."""
