"""Tunes backbones with Optuna, compares them on held-out data, and hands the winner to the promotion gate."""
