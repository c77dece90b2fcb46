"""The user's own command: what it depends on, where it runs, and what its ending says."""
