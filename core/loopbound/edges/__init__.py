"""Where user code and libraries meet the runtime."""
