"""Ways into a node: a user's shells, copies and tunnels, and `ssh` between nodes."""
