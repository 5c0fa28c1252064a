"""Whom to treat: what each action adds for each state, and how to spend a budget on that."""
