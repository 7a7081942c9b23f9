"""A real `mlflow models serve` on loopback, for benchmarks and tests."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

import httpx
import psutil

START_SECONDS = 180


class Server:
    """Any `mlflow` command that takes --host and --port, and answers /health."""

    def __init__(self, *arguments: object, env: dict[str, str] | None = None) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        command = (sys.executable, "-m", "mlflow", *arguments, "--host", "127.0.0.1", "--port", port)
        self._command = [str(part) for part in command]
        # MLflow looks for uvicorn on PATH.
        path = os.pathsep.join((str(Path(sys.executable).parent), os.environ["PATH"]))
        self._env = {**os.environ, "PATH": path, "MLFLOW_DISABLE_TELEMETRY": "true", **(env or {})}

    @classmethod
    def of_model(cls, model: Path | str, workers: int = 1, env: dict[str, str] | None = None) -> Self:
        return cls("models", "serve", "-m", model, "--env-manager", "local", "--workers", workers, env=env)

    def start(self) -> Self:
        # An empty folder, so that the server cannot import earlycall from a checkout by accident.
        self._folder = tempfile.TemporaryDirectory()
        log = Path(self._folder.name) / "server.log"
        with log.open("w") as output:
            self._process = subprocess.Popen(
                self._command, stdout=output, stderr=output, env=self._env, cwd=log.parent, start_new_session=True
            )
        deadline = time.monotonic() + START_SECONDS
        with httpx.Client(trust_env=False) as http:
            while self._process.poll() is None and time.monotonic() < deadline:
                with suppress(httpx.TransportError):
                    if http.get(f"{self.url}/health").is_success:
                        return self
                time.sleep(0.1)
        ending = log.read_text()[-3000:]
        self.stop()
        raise RuntimeError(f"the server did not start:\n{ending}")

    def stop(self) -> None:
        processes = self._processes()
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        psutil.wait_procs(processes, timeout=3)
        self._folder.cleanup()

    def memory_mb(self) -> float:
        return sum(process.memory_info().rss for process in self._processes()) / 2**20

    def _processes(self) -> list[psutil.Process]:
        if self._process.poll() is not None:
            return []
        launcher = psutil.Process(self._process.pid)
        return [launcher, *launcher.children(recursive=True)]

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()
