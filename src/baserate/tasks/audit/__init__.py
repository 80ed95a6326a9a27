"""Classifiers on a population of which only some rows have a label."""
