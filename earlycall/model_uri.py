"""Finds the folder of a model that is named by an MLflow URI. mlflow is imported only for such a name."""

import atexit
import re
import shutil
import tempfile
from pathlib import Path


def is_model_uri(name: str | Path) -> bool:
    """Whether this is `models:/NAME@champion` or the like, and neither a path nor a server's URL."""
    return bool(re.match(r"(?!https?:)[\w-]{2,}:/", str(name), re.IGNORECASE))


def local_model(name: str | Path) -> Path:
    """The folder itself, or a copy of the model at the URI, which lasts as long as this process."""
    if not is_model_uri(name):
        return Path(name).expanduser()
    from earlycall.registry.store import fetch

    folder = tempfile.mkdtemp(prefix="earlycall-model-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return fetch(str(name), folder)
