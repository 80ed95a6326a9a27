"""A report: its lookups, its JSON both ways, and its text, page and plots."""

from baserate.report.report import Report

__all__ = ["Report"]
