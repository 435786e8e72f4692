"""Google Cloud: Compute Engine and TPU VMs."""
