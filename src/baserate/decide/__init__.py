"""Goals, and the searches for the thresholds that meet them."""
