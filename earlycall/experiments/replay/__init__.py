"""Replays held-out runs against a model, and measures it beside the baselines."""
