"""One call to a model or a tool: hold its worst case, send it, and settle."""
