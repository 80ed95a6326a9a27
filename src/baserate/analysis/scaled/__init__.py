"""The same analyses on rows that are never all in memory."""
