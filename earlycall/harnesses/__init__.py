"""Halts live runs, keeps a ledger of them, and reports the score. See docs/live.md and docs/report.md."""

from earlycall.harnesses.monitor import LiveRun, Monitor

__all__ = ["LiveRun", "Monitor"]
