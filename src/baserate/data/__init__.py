"""Files, frames and arrays in; checked arrays out. The only place that validates rows."""
