"""Errors, text, files and HTTP."""
