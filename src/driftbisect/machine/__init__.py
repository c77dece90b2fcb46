"""This machine's hardware, disk and child processes."""
