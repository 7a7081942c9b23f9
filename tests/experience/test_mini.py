import json
import shutil
import subprocess
import sys

import mlflow
import pytest
import yaml
from minisweagent.environments.local import LocalEnvironment
from minisweagent.exceptions import FormatError
from minisweagent.models import test_models as models

from earlycall.errors import EarlycallError, InputError
from earlycall.experience import (
    EET,
    AgentConfidence,
    ExperienceBase,
    LLMConfidence,
    PredictorConfidence,
    Retriever,
    Thresholds,
)
from earlycall.experience.agent import EETAgent
from earlycall.experience.patch import GitPatch, PatchError
from earlycall.experience.receipts import read_receipts
from earlycall.ledger.entry import Status
from earlycall.ledger.store import Ledger
from tests.experience.builders import Scripted, record

ISSUE = "add returns the wrong sum"
FIX, CHECK = "sed -i.orig 's/a - b/a + b/' calc.py", f"{sys.executable} test_calc.py"
SPOIL, SUBMIT = "echo broken > calc.py", "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT && git diff"
BASE = ExperienceBase([record("old", "subtract returns the wrong sum", summary="Fixed {{ 6 * 7 }} signs.")])
TEMPLATES = {"system_template": "You repair code.", "instance_template": "{{ task }}", "cost_limit": 0}


def text_model(turns):
    return models.DeterministicModel(outputs=[models.make_output(said, [{"command": ran}]) for said, ran in turns])


def toolcall_model(turns):
    def output(said, ran):
        call = {"id": "c", "type": "function", "function": {"name": "bash", "arguments": json.dumps({"command": ran})}}
        return models.make_toolcall_output(said, [call], [{"command": ran, "tool_call_id": "c"}])

    return models.DeterministicToolcallModel(outputs=[output(*turn) for turn in turns])


def responses_model(turns):
    outputs = [models.make_response_api_output(said, [{"command": ran, "tool_call_id": "c"}]) for said, ran in turns]
    return models.DeterministicResponseAPIToolcallModel(outputs=outputs)


def run(model, folder, eet, issue=ISSUE):
    agent = EETAgent(model, LocalEnvironment(cwd=str(folder)), eet=eet, task_id="new", **TEMPLATES)
    return agent, agent.run(issue)


def fresh_copy_with(patch, repository):
    copy = repository.with_name("copy")
    shutil.rmtree(copy, ignore_errors=True)
    subprocess.run(["git", "clone", "-q", repository, copy], check=True)
    subprocess.run(["git", "apply"], input=patch.encode(), cwd=copy, check=True)
    return copy


def resolves(patch, repository):
    return not subprocess.run([sys.executable, "test_calc.py"], cwd=fresh_copy_with(patch, repository)).returncode


@pytest.mark.parametrize("make_model", [text_model, toolcall_model, responses_model])
def test_the_agents_own_score_submits_a_real_patch_before_its_next_action(repository, make_model):
    turns = [("Look.", "cat calc.py"), ("Fix.", FIX), ("CONFIDENCE: 70", CHECK), ("CONFIDENCE: 97", SPOIL)]
    agent, result = run(make_model(turns), repository, EET(AgentConfidence(), retriever=Retriever(BASE)))
    assert (result["exit_status"], result["earlycall"]["halted"], agent.n_calls) == ("EarlycallSubmit", False, 4)
    assert resolves(result["submission"], repository)
    assert result["submission"].count("diff --git") == 1
    assert "Fixed {{ 6 * 7 }} signs." in json.dumps(agent.messages[1])
    assert json.dumps(agent.messages).count("Begin your next reply") >= 2


def test_an_llms_score_submits_without_another_agent_call(repository, endpoint):
    endpoint.answer = lambda question: "CONFIDENCE: 95" if "test_calc.py" in question else 500
    eet = EET(LLMConfidence(endpoint.chat()), retriever=Retriever(BASE))
    agent, result = run(text_model([("", FIX), ("", CHECK), ("", SPOIL)]), repository, eet)
    assert resolves(result["submission"], repository)
    assert (agent.n_calls, agent.receipt().spend.calls, agent.receipt().experience) == (2, 4, "old")
    assert "subtract returns" in endpoint.questions[1]


def test_the_predictor_submits_too(repository, predictor):
    eet = EET(PredictorConfidence(predictor), Thresholds(tau_gen=1))
    agent, result = run(text_model([("", FIX), ("", SPOIL), ("", SUBMIT)]), repository, eet)
    assert agent.n_calls == 1
    assert resolves(result["submission"], repository)


def test_a_reply_that_is_only_a_score_still_counts(repository):
    model = text_model([("Fix.", FIX)])
    query = model.query

    def rejecting(messages):
        if len(messages) == 2:
            return query(messages)
        extra = {"interrupt_type": "FormatError", "model_response": "CONFIDENCE: 99"}
        raise FormatError({"role": "user", "content": "Give exactly one action.", "extra": extra})

    model.query = rejecting
    agent, result = run(model, repository, EET(AgentConfidence()))
    assert (result["exit_status"], agent.n_calls) == ("EarlycallSubmit", 2)


@pytest.mark.parametrize("source", [AgentConfidence(), Scripted()], ids=["submits itself", "source raises"])
def test_the_agent_ends_as_usual(repository, source):
    _, result = run(text_model([("", FIX), ("CONFIDENCE: 99", SUBMIT)]), repository, EET(source))
    assert result["exit_status"] == "Submitted"


def test_without_a_git_repository_the_agent_goes_on(tmp_path, caplog, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    turns = [("", "echo x > a.py"), ("", "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")]
    assert run(text_model(turns), tmp_path, EET(Scripted(99)))[1]["exit_status"] == "Submitted"
    assert "not a git repository" in caplog.text


def test_the_patch_has_all_the_agents_work_and_nothing_else(repository):
    def git(command):
        return subprocess.run(command, shell=True, cwd=repository, check=True, capture_output=True).stdout

    git("mkdir deep && echo dirt > earlier.txt && git config diff.noprefix true && git config color.ui always")
    patch = GitPatch(LocalEnvironment(cwd=str(repository / "deep")).execute)
    assert patch.read() == ""
    files = {"new é.py": b"x = 1\r\ny = 2\r\n", "deep/data.bin": bytes(range(256))}
    for name, content in (files | {"calc.pyc": b"\0"}).items():
        (repository / name).write_bytes(content)
    git(f"{FIX} && git -c user.name=t -c user.email=t@example.com commit -qam fix")
    status, text = git("git status --porcelain"), patch.read()
    assert git("git status --porcelain") == status
    git("git reset -q HEAD~")
    assert resolves(text, repository)
    assert {name: (repository.with_name("copy") / name).read_bytes() for name in files} == files
    assert text.count("diff --git") == 3
    (repository / "huge.txt").write_text("line\n" * 1_100_000)
    with pytest.raises(PatchError, match="over 5,000,000"):
        patch.read()


def batch_arguments(tmp_path, repository, turns, startup="git checkout -q ."):
    (tmp_path / "tasks").mkdir()
    tasks = [{"instance_id": name, "problem_statement": ISSUE} for name in ("calc-1", "calc-2")]
    (tmp_path / "tasks" / "test.jsonl").write_text("\n".join(map(json.dumps, tasks)))
    config = {
        "agent": TEMPLATES,
        "environment": {"environment_class": "local", "cwd": str(repository)},
        "model": {"model_class": "deterministic", "model_name": "script", "outputs": text_model(turns).config.outputs},
        "run": {"env_startup_command": startup},
    }
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    return ["--", "--subset", tmp_path / "tasks", "--split", "test", "-c", "config.yaml"]


@pytest.mark.slow
@pytest.mark.parametrize(("score", "made"), [(95, 1), (60, 3), (10, 1)], ids=["good enough", "cap", "hopeless"])
@pytest.mark.slow
def test_selection_runs_the_agent_until_it_may_stop(repository, tmp_path, store, eet_command, score, made):
    mini = batch_arguments(tmp_path, repository, [("", FIX), (f"CONFIDENCE: {score}", SUBMIT)])
    said = eet_command("select", "--out", "job", "--candidates", 3, *mini)
    assert f"Made {2 * made} of 6 candidates for 2 issues" in said
    predictions = json.loads((tmp_path / "job" / "preds.json").read_text())
    assert [resolves(found["model_patch"], repository) for found in predictions.values()] == [True, True]
    assert {(each.spend.calls, each.stopped) for each in read_receipts("job").values()} == {(2 * made, made < 3)}


@pytest.mark.slow
@pytest.mark.slow
def test_selection_resumes_after_a_crash_and_pays_for_no_run_twice(repository, tmp_path, store, eet_command):
    starts, outage = tmp_path / "starts", tmp_path / "outage"
    startup = f"git checkout -q . && test ! -e {outage}-{{{{ instance_id }}}} && echo >> {starts}"
    mini = batch_arguments(tmp_path, repository, [("", FIX), ("CONFIDENCE: 60", SUBMIT)], startup)
    command, predictions = ["select", "--out", "job", "--candidates", 2, *mini], tmp_path / "job" / "preds.json"
    (tmp_path / "outage-calc-2").touch()
    with pytest.raises(EarlycallError, match="no patch for calc-2"):
        eet_command(*command)
    assert list(json.loads(predictions.read_text())) == ["calc-1"]

    (tmp_path / "outage-calc-2").unlink()
    predictions.unlink()  # As a kill just before it was written would leave it.
    eet_command(*command)
    assert (len(json.loads(predictions.read_text())), starts.read_text().count("\n")) == (2, 4)
    eet_command(*command, "--redo-existing")
    assert starts.read_text().count("\n") == 8


@pytest.mark.slow
@pytest.mark.slow
def test_a_batch_with_its_ablations_is_graded_compared_and_logged(repository, tmp_path, store, eet_command):
    turns = [("", FIX), ("CONFIDENCE: 95", CHECK), ("", "cat calc.py"), ("", SUBMIT)]
    mini = batch_arguments(tmp_path, repository, turns)
    BASE.save("base")
    arms = {"plain": ["--no-stop"], "eet": ["--base", "base"], "no-stop": ["--base", "base", "--no-stop"]}
    for name, options in arms.items():
        eet_command("run", "--out", name, *options, *mini)
        predictions = json.loads((tmp_path / name / "preds.json").read_text())
        rows = [f"{task},{resolves(found['model_patch'], repository)}" for task, found in predictions.items()]
        (tmp_path / f"{name}.csv").write_text("\n".join(["task_id,resolved", *rows]))

    assert {(entry.status, entry.called_halt) for entry in Ledger("eet/ledger.db").entries()} == {
        (Status.SUBMITTED, False)
    }
    assert {entry.status for entry in Ledger("no-stop/ledger.db").entries()} == {Status.FINISHED}
    with pytest.raises(InputError, match="other EET settings"):
        eet_command("run", "--out", "eet", *mini)

    assert "-50.0%" in eet_command("compare", *(path for name in arms for path in (name, f"{name}.csv")))
    runs = mlflow.search_runs(filter_string="params.measured_by = 'live'", output_format="list")
    logged = {found.info.run_name: found.data.metrics for found in runs}
    assert {name: figures["cost_usd_change"] for name, figures in logged.items()} == {
        "plain": 0,
        "eet": -0.5,
        "no-stop": 0,
    }
    assert (logged["eet"]["resolve_rate"], logged["eet"]["stopped"]) == (1, 1)
