"""Figures in words: headlines, notes, findings and verdicts."""
