"""Small summaries of rows, from which every metric is computed."""
