"""Drivers for machines that anysky did not create: this computer, SSH pools and Docker engines."""
