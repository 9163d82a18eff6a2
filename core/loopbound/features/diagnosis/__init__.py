"""Say where a run spent its calls, why it did not finish, and what to change."""
