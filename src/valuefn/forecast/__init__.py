"""The forecast of what is to come from any moment of an episode, for logs on a calendar."""
