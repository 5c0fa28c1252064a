"""Learning from a whole log at once."""
