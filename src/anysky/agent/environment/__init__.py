"""What a task finds on its node: its shell, paths, files, volumes and host names."""
