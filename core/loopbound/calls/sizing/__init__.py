"""How much a model call holds: the size of its input, its output cap, and what fits."""
