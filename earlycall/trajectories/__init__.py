"""Runs and steps, and the benchmark folder that holds them."""
