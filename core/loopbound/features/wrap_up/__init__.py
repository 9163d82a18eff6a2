"""Give a run that meets a bound one last call, to answer with what it has."""
