"""Where pickles of a released sketch look for it."""
