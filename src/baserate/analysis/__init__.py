"""Names that pickles of released scorers and sketches hold. The code lives elsewhere."""
