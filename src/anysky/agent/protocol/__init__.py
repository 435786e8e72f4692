"""The link, the messages that cross it, and the head's links to its workers."""
