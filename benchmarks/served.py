from earlycall.serving.launcher import Server

__all__ = ["Server"]
