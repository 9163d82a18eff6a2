"""What users call: `Budget`, `Run`, the wrappers and telemetry."""
