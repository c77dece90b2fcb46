"""Judges the traces of the user's command: one by the rules of training, and two by each other."""
