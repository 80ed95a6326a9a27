"""Where pickles of a released scorer look for its settings."""

from baserate.tasks.settings import Settings

__all__ = ["Settings"]
