"""Oracle Cloud Infrastructure. See docs/providers/oci.md."""
