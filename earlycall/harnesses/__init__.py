"""Attaches earlycall to live runs: the monitor, the proxy, and one adapter for each harness."""

from earlycall.harnesses.live_run import LiveRun
from earlycall.harnesses.monitor import Monitor

__all__ = ["LiveRun", "Monitor"]
