"""Sets a repository up for the pull request gate: finds its files, and writes the two it needs."""
