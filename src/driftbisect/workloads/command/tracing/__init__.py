"""Compares the traces of two runs of the user's command, and says where they first part."""
