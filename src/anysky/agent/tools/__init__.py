"""Supplies the tools that a node lacks, pinned and checked, on first use."""
