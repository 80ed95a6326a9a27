"""Reports from a bounded summary of the rows."""
