"""Runs a workload on a variant, and reuses the result where that is safe."""
