"""Each question that baserate answers, from options to a report."""
