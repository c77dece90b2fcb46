"""Runs probes as jobs on a Slurm cluster."""
