"""Finds the cases, starts their processes and schedules them. It names no library but torch."""
