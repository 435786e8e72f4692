"""Calls to the server, by subject. The command line and the SDK share them."""
