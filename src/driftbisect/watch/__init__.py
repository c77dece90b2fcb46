"""Follows new releases: what has been seen, which regressions are open, and whom to notify."""
