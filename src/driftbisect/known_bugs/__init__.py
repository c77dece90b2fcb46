"""Failures that are known already: upstream's bugs, and those that a matrix file expects."""
