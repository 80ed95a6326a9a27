"""Intervals and tests, from a sampling design and tables of sums. Nothing here knows a task."""
