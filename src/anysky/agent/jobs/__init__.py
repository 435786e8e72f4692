"""The job queue on the head, and the ranks that run on each node."""
