"""`earlycall proxy` as a process: under a plan, and with a kill, a full disk, a dead server and a hung one."""

import random
import re
import resource
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, contextmanager

import httpx
import openai
import pytest

from benchmarks.scripted_api import Say, scripted_api
from earlycall.ledger.entry import Status
from earlycall.ledger.store import Ledger
from earlycall.ledger.stored_plan import StoredPlan
from earlycall.stopping.decision import Decision
from earlycall.trajectories.dialects.chat import HALT_MARK
from tests.harnesses.scripted import earlycall, json_server
from tests.proxy.agents import chat
from tests.proxy.rig import CALL_USD, KEY, PRICE, step

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="a full disk is made with prlimit")]

STEPS = 4


@contextmanager
def proxy(*arguments):
    command = [sys.executable, "-m", "earlycall", "proxy", "--port", 0, "--price", PRICE, *arguments]
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    with process, httpx.Client(trust_env=False, timeout=60, verify=False) as process.http:
        try:
            listening = re.match(r"Listening on (http://127\.0\.0\.1:\d+)", process.stdout.readline())
            assert listening, process.stderr.read()
            process.url = listening[1]
            yield process
        finally:
            process.kill()


def stop(process):
    process.send_signal(signal.SIGTERM)
    printed = "".join(process.communicate(timeout=60))
    assert KEY not in printed and "Traceback" not in printed
    return process.returncode, printed


def fill_disk(process, full=True):
    resource.prlimit(
        process.pid, resource.RLIMIT_FSIZE, (1 if full else resource.RLIM_INFINITY, resource.RLIM_INFINITY)
    )


def play(process, task):
    return chat(f"{process.url}/task/{task}", False, max_retries=0, default_headers={"x-task": task})


def steps_in(messages):
    return sum(message["role"] == "assistant" for message in messages)


def reply_to(asked):
    taken = steps_in(asked.body["messages"])
    return step(taken + 1) if taken + 1 < STEPS else Say("Done.")


def decider(decide):
    """A served model that gives no receipts, as the release's does."""

    def answer(path, body):
        (item,) = body["inputs"]
        decision = Decision(step=steps_in(item["messages"]), **decide(item, steps_in(item["messages"])))
        return {"predictions": [decision.model_dump(mode="json")]}

    return json_server(answer)


@pytest.mark.parametrize("seed", range(3))
def test_after_faults_and_one_resume_the_ledger_holds_every_finished_run_once(seed, tmp_path):
    draw, tasks, ledger = random.Random(seed), [f"task-{n}" for n in range(12)], tmp_path / "ledger.db"
    full, hung, dead = (draw.randrange(2, 22) for _ in range(3))
    killed, freed = draw.randrange(26, 36), full + draw.randrange(6, 24)
    paid, finished, healthy = Counter(), {}, False

    def model_call(asked):
        paid[asked.headers["x-task"]] += 1
        if not healthy:
            fill_disk(process, full <= paid.total() < freed)
            if paid.total() == killed:
                process.kill()
                process.wait()
        return reply_to(asked)

    def decide(item, taken):
        if not healthy and dead <= paid.total() < dead + 4:
            raise ConnectionAbortedError
        if not healthy and hung <= paid.total() < hung + 5:
            time.sleep(1)
        halts = taken == 2 and tasks.index(item["task_id"]) % 4 == 3
        return {"action": "halt", "predicted": False, "p_success": 0.0} if halts else {}

    with scripted_api(model_call) as api, decider(decide) as model:
        arguments = (model, "--upstream", api, "--ledger", ledger, "--timeout", 0.5)
        with proxy(*arguments) as process, pytest.raises(openai.APIConnectionError):
            for task in tasks:
                finished[task] = play(process, task)
        assert process.returncode == -signal.SIGKILL and paid.total() == killed  # Nothing else ended a run.
        healthy, before = True, {task: paid[task] for task in finished}
        with proxy(*arguments) as process:
            for task in tasks:
                finished[task] = finished.get(task) or play(process, task)
                process.http.post(f"{process.url}/task/{task}/earlycall/finish").raise_for_status()
            assert stop(process)[0] == 0

    entries = {entry.task_id: entry for entry in Ledger(ledger).entries()}
    expected = {task: Status.HALTED if HALT_MARK in said else Status.FINISHED for task, said in finished.items()}
    assert {task: entry.status for task, entry in entries.items()} == expected and Status.HALTED in expected.values()
    assert all(paid[task] == calls and entries[task].attempt == 1 for task, calls in before.items())
    assert Ledger(ledger).grade({(task, "0"): True for task in tasks}) == list(finished.values()).count("Done.")


@pytest.mark.parametrize("freed", [True, False])
def test_runs_made_on_a_full_disk_are_written_later_or_else_the_exit_says_so(freed, tmp_path):
    ledger = tmp_path / "ledger.db"
    with scripted_api(reply_to) as api, proxy("none", "--upstream", api, "--ledger", ledger) as process:
        fill_disk(process)
        assert play(process, "a") == "Done."
        assert process.http.post(f"{process.url}/task/a/earlycall/finish").status_code == 503
        fill_disk(process, not freed)
        status, printed = stop(process)
    if freed:
        assert status == 0 and [(e.status, e.steps) for e in Ledger(ledger).entries()] == [(Status.FINISHED, STEPS)]
    else:
        assert status == 1 and "Runs that it lacks: 1 (a)" in printed


def test_a_plan_is_run_to_its_end_through_the_proxy(tmp_path):
    tasks, ledger, grades = [f"task-{n}" for n in range(40)], tmp_path / "ledger.db", tmp_path / "grades.csv"
    (tmp_path / "tasks.txt").write_text("\n".join(tasks))
    paid, made = Counter(), []

    def decide(item, taken):
        return {"go_on": 0.5, "expected_reward": 0.5} if taken == 2 and item["terms"] else {}

    with ExitStack() as parts:
        api = parts.enter_context(scripted_api(lambda asked: paid.update([asked.headers["x-task"]]) or reply_to(asked)))
        settings = ("--share", 0.4, "--history", "none", "--tasks", tmp_path / "tasks.txt", "--ledger", ledger)
        process = parts.enter_context(proxy(parts.enter_context(decider(decide)), "--upstream", api, *settings))
        while batch := [run["task_id"] for run in process.http.get(f"{process.url}/earlycall/batch").json()["runs"]]:
            other = next(task for task in tasks if task not in (*made, *batch))
            assert "skipped" in play(process, other) and not paid[other]
            made += batch
            rows = [f"{task},{int(task[5:]) % 2}" for task in batch if play(process, task) == "Done."]
            grades.write_text("\n".join(["task_id,resolved", *rows]))
            if rows:
                earlycall("grade", ledger, grades)
        assert stop(process)[0] == 0
    entries, plan = Ledger(ledger).entries(), StoredPlan(Ledger(ledger)).current()
    assert sorted(entry.task_id for entry in entries) == sorted(made) and plan.done
    assert {(entry.draws[-1].went_on, paid[entry.task_id]) for entry in entries} == {(True, STEPS), (False, 2)}
    assert sum(entry.spent_usd for entry in entries) == pytest.approx(CALL_USD * paid.total())
    assert plan.score().low <= 0.5 <= plan.score().high
