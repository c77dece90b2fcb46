"""Goes from two ends that differ to confirmed findings, along any axis."""
