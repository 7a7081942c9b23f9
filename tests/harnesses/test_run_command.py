"""`earlycall run` takes a plan or a check to its end, through each real harness."""

import json

import pytest
from filelock import FileLock

from earlycall.ledger.store import Ledger
from earlycall.ledger.stored_plan import stored_plan_at
from earlycall.stopping.decision import goes_on
from tests.harnesses.rigs import RIGS, Harbor, Inspect, Mini, needs_harbor
from tests.harnesses.scripted import ScriptedModel, earlycall, served

pytestmark = pytest.mark.slow
TASKS = [f"{category}{n}" for category in "ab" for n in range(12)]


def table(path, agents):
    rows = (f"{agent},{task},{int(task in solved)}\n" for agent, solved in agents.items() for task in TASKS)
    path.write_text("agent,task_id,resolved\n" + "".join(rows))
    return path


@pytest.mark.parametrize("harness", RIGS)
def test_a_plan_starts_only_its_runs_and_repeats_a_crash_three_times(tmp_path, harness):
    rig = harness(tmp_path, TASKS)
    history = table(tmp_path / "history.csv", {f"agent{n}": TASKS[::n] for n in (2, 3, 4)})
    broken = earlycall("plan", history, "--share", "0.6", "--ledger", rig.ledger).split()[0]
    rig.crash(broken)
    status, output = rig.run(history, "--share", "0.6")

    assert status == 0, output
    plan, entries = stored_plan_at(rig.ledger), rig.entries()
    asked = [run.task_id for run in plan.asked()]
    assert plan.current().done and plan.current().batches > 1 and len(asked) < len(TASKS)
    assert rig.starts() == dict.fromkeys(asked, 1) | {broken: 3}
    assert {task: entry.resolved for task, entry in entries.items()} == {t: t in rig.solves for t in asked} | {
        broken: None
    }
    assert broken in output.splitlines()[-1] + output.splitlines()[-2] + output.splitlines()[-3]
    assert plan.current().score().low <= 0.25 <= plan.current().score().high


@pytest.mark.parametrize(
    ("harness", "verdict"),
    [
        (Mini, "pass"),
        (Mini, "fail"),
        (Inspect, "pass"),
        (Inspect, "fail"),
        pytest.param(Harbor, "fail", marks=needs_harbor),
    ],
)
def test_a_check_exits_with_its_verdict(tmp_path, harness, verdict):
    solves, expected = (TASKS, 0) if verdict == "pass" else (TASKS[:4], 1)
    rig, baseline = harness(tmp_path, TASKS, solves), table(tmp_path / "baseline.csv", {"before": TASKS})
    status, output = rig.run("none", "--baseline", baseline, "--margin", "0.4", "--json", "check.json")
    assert (status, json.loads((tmp_path / "check.json").read_text())["verdict"]) == (expected, verdict), output
    assert rig.starts().total() < len(TASKS)
    assert {run.category for run in stored_plan_at(rig.ledger).current().planned_runs()} == {"a", "b"}


@pytest.mark.parametrize("harness", RIGS)
def test_a_halt_at_the_first_step_and_a_crash_with_no_plan(tmp_path, harness):
    rig = harness(tmp_path, ["halted", "crashes", "passes"], ["passes"])
    rig.crash("crashes")
    with served(ScriptedModel({"halted": (0, False)})) as url:
        outputs = [rig.run(url, "--attempts", "2")[1] for _ in range(2 if harness is Harbor else 3)]
    assert "The same command runs them again: crashes" in outputs[0], outputs[0]
    assert "Crashed too often" in outputs[1], outputs[1]
    # Inspect's solver writes the first prompt, so there the sample has to start.
    assert rig.starts() == {"crashes": 2, "passes": 1} | ({"halted": 1} if harness is Inspect else {})
    found = {task: (entry.status, entry.resolved) for task, entry in rig.entries().items()}
    assert found == {"halted": ("halted", None), "crashes": ("crashed", None), "passes": ("finished", True)}
    about = Ledger(rig.ledger).about()
    assert (about.planned_runs, rig.entries()["passes"].category) == (3, "p")
    assert about.benchmark == ("bench" if harness is Inspect else "tasks")


@pytest.mark.parametrize("harness", [Mini, Inspect])
def test_runs_under_a_plan_are_halted_with_recorded_odds(tmp_path, harness):
    rig, odds = harness(tmp_path, TASKS), {1: 0.7, 2: 0.8}
    with served(ScriptedModel(odds=odds)) as url:
        status, output = rig.run(url, "--share", "0.6")
    assert status == 0, output
    for task, entry in rig.entries().items():
        lost = next((step for step, chance in odds.items() if not goes_on(0, task, "0", step, chance)), None)
        assert (entry.status, entry.steps) == (("halted", lost) if lost else ("finished", 3))
        assert [(draw.chance, draw.went_on) for draw in entry.draws] == [(odds[n], n != lost) for n in odds][:lost]
    assert {entry.status for entry in rig.entries().values()} == {"halted", "finished"}
    assert stored_plan_at(rig.ledger).current().done


def test_an_outage_stops_a_check_with_an_error_and_uses_up_no_plan(tmp_path):
    rig, baseline = Mini(tmp_path, TASKS, TASKS), table(tmp_path / "baseline.csv", {"before": TASKS})
    rig.crash(*TASKS)
    status, output = rig.run("none", "--baseline", baseline, "--margin", "0.4")
    assert (status, set(rig.starts().values())) == (2, {1})
    assert "no run of the batch finished" in output
    assert [rig.run("none")[0] for _ in range(2)] == [2, 2]
    rig.crash()
    assert rig.run("none")[0] == 0
    assert not any(run.given_up for run in stored_plan_at(rig.ledger).asked())


@pytest.mark.parametrize(
    ("harness", "slip", "cause"),
    [
        (Mini, ["--display", "none"], "give --harness"),
        (Mini, ["--split", "dev"], "Unknown split"),
        (Mini, ["--filter", "("], "cannot choose tasks"),
        (Mini, ["--filter", "z"], "leave none"),
        (Inspect, ["--model", "openai/gpt-5-mini", "--model-base-url", "http://127.0.0.1:1"], "OPENAI_API_KEY"),
    ],
)
def test_a_slip_in_the_harnesss_arguments_is_no_traceback_and_no_verdict(tmp_path, harness, slip, cause):
    rig, baseline = harness(tmp_path, TASKS), table(tmp_path / "baseline.csv", {"before": TASKS})
    status, output = rig.run("none", "--baseline", baseline, "--margin", "0.4", more=slip, OPENAI_API_KEY=None)
    assert status == 2 and cause in output and "Traceback" not in output, output


def test_runs_that_a_harness_left_unmade_are_counted(tmp_path):
    rig = Inspect(tmp_path, TASKS[:6])
    rig.arguments.remove("--no-fail-on-error")
    rig.crash(TASKS[2])
    assert "Runs left for the same command to make: 3." in rig.run("none")[1]
    rig.crash()
    assert "Runs left" not in rig.run("none")[1] and len(rig.finished()) == 6


def test_a_plan_is_run_by_one_command_at_a_time(tmp_path):
    rig = Mini(tmp_path, TASKS)
    with FileLock(f"{rig.ledger}.lock"):
        status, output = rig.run("none", "--share", "0.5")
    assert (status, rig.starts()) == (1, {}) and "another `earlycall run`" in output


def test_with_no_grader_a_check_stops_for_each_batch(tmp_path):
    rig, baseline = Mini(tmp_path, TASKS), table(tmp_path / "baseline.csv", {"before": TASKS})
    rig.options = ("--baseline", baseline, "--margin", "0.4")
    status, output = rig.run("none")
    assert status == 3 and "Runs to grade before the next batch" in output
    for _ in range(10):
        (tmp_path / "grades.csv").write_text("task_id,resolved\n" + "".join(f"{t},0\n" for t in rig.finished()))
        if (status := rig.run("none", "--grades", "grades.csv")[0]) != 3:
            break
    assert (status, set(rig.starts().values())) == (1, {1})


@pytest.mark.parametrize("harness", [Mini, Inspect])
def test_tasks_unknown_to_history_are_warned_of_whatever_the_harness_logs(tmp_path, harness):
    status, output = harness(tmp_path, TASKS[:2]).run("gaia", "--share", "1")
    assert status == 0 and "2 of the 2 tasks are unknown to history" in output, output


def test_a_plan_refuses_a_folder_with_earlier_runs(tmp_path):
    rig = Mini(tmp_path, TASKS[:2])
    assert rig.run("none")[0] == 0
    rig.ledger = tmp_path / "second.db"
    status, output = rig.run("none", "--share", "1")
    assert (status, rig.starts().total()) == (1, 2)
    assert "holds runs from before this plan" in output


@needs_harbor
def test_harbor_attempts_are_rollouts_and_its_error_policy_is_followed(tmp_path):
    rig = Harbor(tmp_path, ["limited", "passes"], ["limited", "passes"])
    policy = {"override_error_policy": {"RateLimitError": {"has_valid_reward": True}}}
    (tmp_path / "job.json").write_text(json.dumps(policy))
    status, output = rig.run("none", more=["-k", "2", "-c", "job.json"])
    assert status == 0, output
    found = {entry.key: (entry.ending, entry.resolved, entry.cost_usd) for entry in Ledger(rig.ledger).entries()}
    endings = {"limited": "RateLimitError", "passes": "completed"}
    assert found == {(task, n): (ending, True, 0.75) for task, ending in endings.items() for n in "01"}
    [report] = json.loads(earlycall("report", rig.ledger, "--grades", tmp_path / "jobs" / "job", "--json"))["agents"]
    assert (report["planned"], len(report["runs"]), report["warnings"]) == (4, 4, [])
