"""Runs the user's own command, and judges it by its exit code or its metrics."""
