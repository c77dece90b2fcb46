"""Installs stacks on disk, and builds the wheels that no index has."""
