"""Carry a run into another process.

The child gets a *mirror* of the run, with the same budget. The mirror's store is a connection to the process
that opened the run, so every hold is judged there, even on the memory store. Charges, stops and warnings
travel with each request on that connection.
"""
