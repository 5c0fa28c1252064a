"""The two kinds of model that users get: one that reads observations, and one that reads rows."""
