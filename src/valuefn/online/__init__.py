"""Incremental update rules, and the one compiled loop that drives them."""
