"""Watches an agent that cannot be edited, from between it and its model's API."""
