"""How a node ends: idleness, preemption, its hooks, and the end of its billing."""
