"""Reads the matrix file, and merges it with the command line's flags."""
