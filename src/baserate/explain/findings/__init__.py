"""Findings: plain sentences with the figures in them and the next step to take."""
