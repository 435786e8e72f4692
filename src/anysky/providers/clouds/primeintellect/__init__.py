"""Prime Intellect."""
