"""Turns that loopbound adds to a conversation."""
