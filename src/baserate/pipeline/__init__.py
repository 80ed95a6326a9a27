"""Measure, compare, slice and gate: each once, for every task."""
