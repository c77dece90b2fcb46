"""One module for each command, with its flags and its steps."""
