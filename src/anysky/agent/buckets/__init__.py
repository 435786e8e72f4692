"""Copies and mounts buckets, and sees that writes reach them."""
