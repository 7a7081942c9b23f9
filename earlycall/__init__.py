"""Halt agent benchmark runs once their outcome is clear, and report the score with an honest interval."""

__version__ = "0.1.0"
