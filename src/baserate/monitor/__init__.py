"""The live join of predictions and late labels, with its stores and server."""
