"""The public functions, under SkyPilot's names and arguments."""
