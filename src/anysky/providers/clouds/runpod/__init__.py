"""RunPod, by its REST API v2."""
