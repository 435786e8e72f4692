"""The user's own files: which of them are sent, their digests, and copies to and from buckets."""
