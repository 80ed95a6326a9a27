"""Results as text. Nothing here computes a figure."""
