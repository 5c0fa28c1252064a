"""Features over the state columns of a log, most of them fitted to its rows."""
