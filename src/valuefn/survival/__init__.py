"""Time in logs: censored waits, the worth of silence, and values as of any moment."""
