"""A run while it lasts: admission, waiting, the deadline and endings."""
