"""A rule for a tool never goes unused in silence."""
