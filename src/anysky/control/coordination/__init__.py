"""Which server works on what, and when: work queues, leases, and calls between servers."""
