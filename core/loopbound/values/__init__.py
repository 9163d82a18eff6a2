"""Plain data: budgets, amounts, outcomes and events."""
