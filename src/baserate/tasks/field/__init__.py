"""A classifier in a field that has no labels, from a labelled sample and the field's scores."""
