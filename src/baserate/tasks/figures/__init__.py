"""From a state to estimates, one module for each family of metrics."""
