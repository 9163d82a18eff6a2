"""Hold, send, settle: decide whether a model call or a tool call may go, and charge it."""
