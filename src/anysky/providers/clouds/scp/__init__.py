"""Samsung Cloud Platform, in its second generation."""
