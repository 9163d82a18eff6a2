"""Admit and charge orders: media, batches, hosted sessions, and whatever else is no ordinary model call."""
