"""Marks in the agent's byte streams."""

# Starts the agent's standard output. Whatever a login shell prints comes before it.
GREETING = b"\nanysky-agent-here\n"

# The first byte of each message in a session or tunnel. The server passes these messages on unread.
INPUT = b"\x00"
OUTPUT = b"\x01"
ERRORS = b"\x02"
EXIT = b"\x03"  # then the exit code, in decimal
RESIZE = b"\x04"  # then rows and columns, in decimal, with a space between
END_OF_INPUT = b"\x05"
END_OF_OUTPUT = b"\x06"
CONNECTED = b"\x07"
FAILURE = b"\x08"  # then the cause, as text
