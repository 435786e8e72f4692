"""Azure's virtual machines, through Resource Manager. See docs/providers/azure.md."""
