"""VMware vSphere, through the JSON form of its Virtual Infrastructure API."""
