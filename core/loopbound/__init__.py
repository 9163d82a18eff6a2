"""Hard bounds on an agent's model calls, tokens, time and spend."""
