"""What a run is. Each part changes only through its own methods, and none knows of calls."""
