"""Attaches earlycall to live runs: the monitor, the proxy, and one adapter for each harness."""

from earlycall.harnesses.monitor import LiveRun, Monitor

__all__ = ["LiveRun", "Monitor"]
