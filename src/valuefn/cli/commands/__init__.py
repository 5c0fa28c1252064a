"""One module a command. Each defines `command`. The library is imported on first use, so help is instant."""
