"""What a budget can add to a call. Each feature is a plug-in that `lifecycle` gives to the runs that want it."""
