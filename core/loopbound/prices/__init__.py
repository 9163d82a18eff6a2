"""What a model costs, and how long its replies can be."""
