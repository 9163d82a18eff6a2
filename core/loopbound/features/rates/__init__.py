"""`Rate`: calls wait their turn, so that no span of time holds more than it allows."""
