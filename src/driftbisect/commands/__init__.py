"""Each command, as its steps."""
