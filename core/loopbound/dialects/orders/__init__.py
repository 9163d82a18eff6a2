"""Requests that are paid for but are no ordinary model call. `endpoints` says which they are."""
