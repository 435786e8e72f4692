"""The cluster reconciler and its parts: all that creates, watches and deletes machines."""
