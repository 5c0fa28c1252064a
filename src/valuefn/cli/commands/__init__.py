"""One module a command. Each defines `command` and imports the library inside it, so help is instant."""
