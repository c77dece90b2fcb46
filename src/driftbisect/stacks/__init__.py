"""Chooses the version of every package, from pins, a date or the user's lock file."""
