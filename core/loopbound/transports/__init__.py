"""One exchange in bytes and headers, and a hook into each HTTP client that uses it."""
