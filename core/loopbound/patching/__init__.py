"""Wrap other libraries' methods, reversibly."""
