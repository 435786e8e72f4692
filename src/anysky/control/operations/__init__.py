"""What users ask for. Each operation checks a request, stores it, and wakes a reconciler."""
