"""Ways to build states from rows."""
