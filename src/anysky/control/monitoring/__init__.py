"""What has happened and how busy nodes are: histories, readings, and logs sent elsewhere."""
