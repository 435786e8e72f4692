"""Which buckets a task means, and making, filling and deleting them."""
