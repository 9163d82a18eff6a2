"""Notice a run that repeats itself."""
