"""Runs and steps, the benchmark folder, and one reader for each harness format."""
