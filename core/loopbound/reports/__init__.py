"""What an operator reads from a store, and the controls that go with it."""
