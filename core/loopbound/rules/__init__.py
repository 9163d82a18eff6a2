"""Pure functions: prices, estimates, loop detection, tool rules and the breaker."""
