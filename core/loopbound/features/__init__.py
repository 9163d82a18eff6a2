"""What a budget can add to a call. Each is a plug-in, which `lifecycle` gives to the runs that want it."""
