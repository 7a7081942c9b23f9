"""A public path of `earlycall.experience.agent.EETAgent`, which users' mini-swe-agent configurations name."""

from earlycall.experience.agent import EETAgent

__all__ = ["EETAgent"]
