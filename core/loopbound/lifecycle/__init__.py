"""Open a run, watch its deadline, and close it."""
