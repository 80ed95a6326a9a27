"""Two classes, from rows in memory, from chunks, or from the bins of a sketch."""
