"""The whole job on simulated runs: train, evaluate, log, promote, and ask the served model for a decision."""

import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from pathlib import Path

import httpx
import orjson
from rich.table import Table
from rich.text import Text

from earlycall.errors import EarlycallError
from earlycall.experiments.sweep.comparison import prepare_output
from earlycall.experiments.sweep.job import sweep_folder
from earlycall.experiments.sweep.settings import Sweep
from earlycall.serving.client import Client
from earlycall.serving.wire import request_item
from earlycall.stopping.decision import Action, Decision
from earlycall.trajectories.messages import step_bounds
from earlycall.trajectories.simulate import write_simulated_benchmark

_SWEEP = Sweep(backbones=("lightgbm", "logistic"), trials=2, orders=5, heartbeat=2)
_AGENTS, _TASKS = 6, 100
_START_SECONDS = 300
_RUNS_TO_TRY = 20
_SCRIPTS = sysconfig.get_path("scripts")


def run_demo(folder: Path) -> list[Table | Text]:
    """Everything is written under `folder`. Returns what to print."""
    folder = folder.absolute()
    prepare_output(folder)
    store = f"sqlite:///{folder / 'mlflow.db'}"
    bench = write_simulated_benchmark(folder / "simulated", agents=_AGENTS, tasks=_TASKS)
    new_agent = max((bench / "runs").iterdir()).replace(folder / "new-agent.jsonl")
    # Whatever store the user's shell names, the demo stays out of it.
    for variable in ("MLFLOW_REGISTRY_URI", "MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID", "MLFLOW_EXPERIMENT_NAME"):
        os.environ.pop(variable, None)
    os.environ["MLFLOW_TRACKING_URI"] = store
    with chdir(folder):  # MLflow puts artifacts under the working directory.
        result = sweep_folder(bench, _SWEEP)
        assert result.verdict is not None
        model = f"models:/{result.verdict.name}@{'champion' if result.verdict.champion else 'challenger'}"
        print(f"starting `mlflow models serve` for {model}", file=sys.stderr)
        with _served(model) as url, Client(url, timeout=60) as client:
            request, decision = _first_halt(client, new_agent)
    (folder / "request.json").write_bytes(orjson.dumps({"inputs": [request]}))
    answer = decision.model_dump_json(include={"action", "predicted", "p_success", "p_failure", "step", "model"})
    lines = [
        f"The served model, asked about a new simulated agent's run on {request['task_id']}, answered:",
        f"  {answer}",
        *(f"  - {reason}" for reason in decision.reasons),
        "",
    ]
    warning = Text("These runs are simulated: the figures show the workings, and are not results.")
    return [*map(Text, lines), *result.comparison.summary(), warning, Text(_next_steps(folder, store, model))]


def _first_halt(client: Client, file: Path) -> tuple[dict, Decision]:
    """Ask before each model call, as a harness does, until a run is halted part of the way through."""
    for line in file.read_bytes().splitlines()[:_RUNS_TO_TRY]:
        run = orjson.loads(line)
        for end in step_bounds(run["messages"])[:-1]:
            messages = run["messages"][:end]
            decision = client.decide(run["task_id"], messages)
            if decision.error:
                raise EarlycallError(f"the served model did not answer: {decision.error}")
            if decision.action == Action.HALT:
                break
        if decision.action == Action.HALT and decision.step:
            break
    return request_item(run["task_id"], messages), decision


@contextmanager
def _served(model: str) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "mlflow", *_serve_arguments(model, port)]
    # MLflow runs whichever uvicorn is on the path, and this environment may not be activated.
    environment = {**os.environ, "PATH": os.pathsep.join([_SCRIPTS, os.environ.get("PATH", "")])}
    with tempfile.TemporaryFile("w+") as log:
        server = subprocess.Popen(command, stdout=log, stderr=log, env=environment, start_new_session=True)
        # In its own session, the server would outlive a demo that was told to end.
        handlers = {each: signal.signal(each, lambda *_: sys.exit(1)) for each in (signal.SIGTERM, signal.SIGHUP)}
        try:
            if not _comes_up(server, url):
                log.seek(0)
                raise EarlycallError(f"`mlflow models serve` did not start:\n{log.read()[-2000:]}")
            yield url
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()
            for each, handler in handlers.items():
                signal.signal(each, handler)


def _comes_up(server: subprocess.Popen, url: str) -> bool:
    deadline = time.monotonic() + _START_SECONDS
    with httpx.Client(trust_env=False) as http:
        while server.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if http.get(f"{url}/health").is_success:
                    return True
            time.sleep(0.2)
    return False


def _serve_arguments(model: str, port: int) -> list[str]:
    return ["models", "serve", "-m", model, "--env-manager", "local", "--host", "127.0.0.1", "--port", str(port)]


def _next_steps(folder: Path, store: str, model: str) -> str:
    active = Path(shutil.which("mlflow") or "").parent == Path(_SCRIPTS)
    mlflow = "mlflow" if active else f'PATH={shlex.quote(_SCRIPTS)}:"$PATH" mlflow'
    request = shlex.quote(f"@{folder / 'request.json'}")
    return (
        "\nOpen the MLflow UI, at http://127.0.0.1:5000:\n"
        f"  {mlflow} ui --backend-store-uri {shlex.quote(store)}\n"
        "Serve the model:\n"
        f"  MLFLOW_TRACKING_URI={shlex.quote(store)} {mlflow} {shlex.join(_serve_arguments(model, 5001))}\n"
        "Ask it the same question:\n"
        f"  curl http://127.0.0.1:5001/invocations -H 'Content-Type: application/json' -d {request}"
    )
