"""Finds the release that changed your numbers. The public surface is the command line."""
