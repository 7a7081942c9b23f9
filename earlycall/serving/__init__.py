"""The MLflow pyfunc, its wire schema and the HTTP client. Only `pyfunc` imports mlflow."""

from earlycall.serving.client import Client

__all__ = ["Client"]
