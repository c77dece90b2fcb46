"""Measures the time and the memory of the user's job, for --cost."""
