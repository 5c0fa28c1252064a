"""From a table to episodes."""
