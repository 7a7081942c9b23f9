"""Replays held-out agents through plans, and measures the error that a budget buys."""
