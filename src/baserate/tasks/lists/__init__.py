"""Ranked lists, one for each query."""
