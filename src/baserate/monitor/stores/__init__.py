"""Where a monitor keeps its state. A store holds bytes, and knows nothing of the join."""
