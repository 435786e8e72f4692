"""Printing: tables, progress, logs, and handing over the terminal."""
