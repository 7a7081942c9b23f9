"""Promotions that overlap or are killed, in real processes."""

import multiprocessing
import os
import signal
import time
from contextlib import ExitStack
from itertools import count

import pytest
from mlflow import MlflowClient

from earlycall.errors import EarlycallError
from earlycall.registry import Limits, force, load_predictor, lock, promote, rollback
from earlycall.registry.aliases import RegisteredModel
from earlycall.serving.launcher import Server
from tests.registry.contender import CONTENDERS, NAME, by_seed, finish_a_sweep

pytestmark = pytest.mark.slow

# Forking spares each process the seconds that importing MLflow takes.
FORK = multiprocessing.get_context("fork")
WRITES = [
    "set_registered_model_tag",
    "delete_registered_model_tag",
    "set_registered_model_alias",
    "set_model_version_tag",
    "update_model_version",
    "update_registered_model",
]


@pytest.mark.parametrize("through_a_server", [False, True])
def test_sweeps_that_finish_together_leave_the_best_as_champion(store, tmp_path, through_a_server):
    uri = f"sqlite:///{tmp_path}/mlflow.db"
    with ExitStack() as stack:
        if through_a_server:
            arguments = ("server", "--backend-store-uri", uri, "--workers", 1)
            uri = stack.enter_context(Server(*arguments, env={"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})).url
        processes = [
            FORK.Process(target=finish_a_sweep, args=(uri, tmp_path, 10 * (1 + seed))) for seed in range(CONTENDERS)
        ]
        for process in processes:
            process.start()
            stack.callback(process.kill)
        for process in processes:
            process.join(400)
        assert [process.exitcode for process in processes] == [0] * CONTENDERS

        client = MlflowClient(uri, uri)
        versions = [client.get_model_version(NAME, str(number)) for number in range(1, CONTENDERS + 1)]
        champion = client.get_model_version_by_alias(NAME, "champion")
        assert '"figures":{"halts":100.0,"errors":2.0,"steps_saved":0.3,' in champion.tags["earlycall.contest"]
        assert {version.tags["earlycall.verdict"] for version in versions} <= {"promoted", "rejected"}
        crowned = {str(version.version) for version in versions if version.tags["earlycall.verdict"] == "promoted"}
        assert {*champion.tags["earlycall.earlier_champions"].split(), str(champion.version)} == crowned
        assert client.get_registered_model(NAME).tags == {}


def die_before_write(number, action):
    writes = count(1)

    def mortal(write):
        def call(*arguments):
            if next(writes) == number:
                os.kill(os.getpid(), signal.SIGKILL)
            return write(*arguments)

        return call

    for method in WRITES:
        setattr(MlflowClient, method, mortal(getattr(MlflowClient, method)))
    action()


@pytest.mark.parametrize("moving", ["forward", "back"])
def test_a_kill_at_any_write_leaves_a_champion_and_its_history(store, name, monkeypatch, moving):
    force(name, 1)
    force(name, 2)
    action = (lambda: promote(name, 3, Limits(), by_seed)) if moving == "forward" else (lambda: rollback(name))
    target, champions = 3 if moving == "forward" else 1, []
    model = RegisteredModel(name)
    for number in count(1):
        child = FORK.Process(target=die_before_write, args=(number, action))
        child.start()
        child.join(120)
        champion = model.alias("champion")
        champions.append(champion)
        assert load_predictor(f"models:/{name}@champion").recipe.seed == 10 * champion
        assert model.earlier_champions(champion) == list(range(1, champion))
        with monkeypatch.context() as patch:
            patch.setattr(lock, "LEASE_SECONDS", 0)
            with lock.locked(store, name):
                assert len(store.get_registered_model(name).tags) == 1
        if champion != 2:
            rollback(name) if moving == "forward" else force(name, 2)
        if child.exitcode != -signal.SIGKILL:
            break
    assert child.exitcode == 0 and len(champions) > 6
    assert champions[0] == 2 and champions[-2:] == [target, target]


def test_a_holder_that_outstays_its_lease_does_not_move_the_alias(store, name, monkeypatch):
    force(name, 1)
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.2)
    monkeypatch.setattr(RegisteredModel, "record", lambda *_: time.sleep(0.2))
    with pytest.raises(EarlycallError, match="The champion is unchanged"):
        force(name, 2)
    assert RegisteredModel(name).alias("champion") == 1
