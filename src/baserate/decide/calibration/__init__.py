"""Fitting a calibrator, checking it on other rows, and applying it."""
