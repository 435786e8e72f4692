"""What the server tells of itself: its log, metrics and debug dumps."""
