"""A fitted model, in process and behind `mlflow models serve`, against the offline replay."""

import json
import subprocess
import sys

import pytest

from earlycall.experiments.replay.runs import replay_live
from earlycall.harnesses import Monitor
from earlycall.stopping.decision import Grade
from earlycall.stopping.predictor import Predictor
from earlycall.trajectories.folder import parse_run
from earlycall.trajectories.messages import step_bounds
from earlycall.trajectories.simulate import write_simulated_benchmark

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def played(tmp_path_factory, pytestconfig):
    folder = tmp_path_factory.mktemp("live")
    bench = write_simulated_benchmark(folder / "bench", agents=5, tasks=100)
    options = ["--agent", "simulated-2", "--runs", "30", "--pilot", "10", "--keep", folder / "kept"]
    script = pytestconfig.rootpath / "benchmarks" / "live.py"
    ran = subprocess.run([sys.executable, script, bench, *options], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return folder, json.loads(ran.stdout.splitlines()[-1])


def test_the_batch_runner_halts_where_the_replay_does(played):
    figures = played[1]
    assert (figures["runs"], figures["mismatches"]) == (30, 0)
    assert 0 < figures["halted"] <= figures["calls_saved"] < figures["calls_recorded"]


def test_a_model_folder_halts_where_the_replay_does_with_grades_as_they_come(played, tmp_path):
    model = played[0] / "kept" / "model"
    monitor, known, grades_at_start = Monitor(model, tmp_path / "ledger.db"), [], []
    lines = (played[0] / "bench" / "runs" / "simulated-2.jsonl").read_text().splitlines()
    records = [json.loads(line) for line in lines[:40]]
    for record in records:
        run, messages = monitor.start(record["task_id"]), record["messages"]
        grades_at_start.append(list(known))
        bounds = step_bounds(messages)[:-1]
        if all(run.decide(messages[:end]).action == "continue" for end in bounds):
            run.finish(messages)
            run.grade(record["resolved"])
            known.append(Grade(task_id=record["task_id"], resolved=record["resolved"], steps=len(bounds)))
    stops = replay_live(Predictor.load(model), list(map(parse_run, records)), grades_at_start)
    assert [entry.call and entry.call.step for entry in monitor.ledger.entries()] == stops
    assert any(stops)
