"""One driver for each cloud. `spec/clouds` declares them."""
