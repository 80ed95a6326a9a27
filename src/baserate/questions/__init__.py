"""What a user can ask: each with its signature, its docstring and its modes."""
