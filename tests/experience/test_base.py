import json
import shutil
from pathlib import Path

import mlflow
import pytest
from filelock import FileLock

from earlycall.errors import InputError, StoredFormatError
from earlycall.experience import ExperienceBase, ExtractiveDistiller, LLMDistiller, Retriever, Thresholds, build_base
from earlycall.experience.chat import EndpointError
from earlycall.experience.issues import find_issues
from earlycall.experience.receipts import read_receipts
from earlycall.trajectories.folder import BenchmarkFolder
from earlycall.trajectories.types import Reference, Run
from tests.experience.builders import EDIT, READ, TEST, record, shell

STORED = Path(__file__).parents[1] / "stored" / "experience-v1"


def test_every_resolved_run_and_no_other_gets_a_record(rollouts, tmp_path):
    report = build_base(rollouts, tmp_path / "base")
    resolved = {(run.task_id, run.agent, run.rollout) for run in BenchmarkFolder(rollouts).runs() if run.resolved}
    assert {found.key for found in report.base.records} == resolved
    again = build_base(rollouts, tmp_path / "base")
    assert (again.added, again.base.version) == (0, report.base.version)


def test_a_build_that_was_killed_in_mid_line_resumes_to_the_same_version(rollouts, tmp_path):
    whole = build_base(rollouts, tmp_path, per_task=1).base
    lines = (tmp_path / "records.jsonl").read_bytes().splitlines(keepends=True)
    (tmp_path / "records.jsonl").write_bytes(b"".join(lines[:3]) + lines[3][:40])
    assert len(ExperienceBase.load(tmp_path).records) == 3
    report = build_base(rollouts, tmp_path, per_task=1)
    assert (report.added, report.base.version) == (len(lines) - 3, whole.version)


def test_an_llm_build_keeps_its_records_when_the_endpoint_fails_and_pays_for_none_twice(rollouts, endpoint, tmp_path):
    endpoint.answer = lambda question: "CONFIDENCE: 81\nTests pass." if len(endpoint.questions) <= 6 else 500
    distiller = LLMDistiller(endpoint.chat())
    with pytest.raises(EndpointError, match="run this again"):
        build_base(rollouts, tmp_path, distiller, per_task=1)
    kept = ExperienceBase.load(tmp_path).records
    assert [(found.confidence, found.reason, found.distiller) for found in kept] == [
        (81, "Tests pass.", "llm:fake")
    ] * 2
    endpoint.answer = lambda question: "CONFIDENCE: 70"
    report = build_base(rollouts, tmp_path, distiller, per_task=1)
    assert report.spend.calls == 3 * report.added == 3 * (len(report.base.records) - 2)


def test_a_reply_without_a_score_gives_no_record(rollouts, endpoint, tmp_path):
    endpoint.answer = lambda question: "Fine."
    report = build_base(rollouts, tmp_path, LLMDistiller(endpoint.chat()), agents=["simulated-0"])
    assert not report.base.records
    assert "lacks" in report.skipped[0]


def test_builds_that_would_spoil_a_folder_are_refused(rollouts, endpoint, tmp_path):
    (tmp_path / "records.jsonl").write_text("mine")
    with pytest.raises(InputError, match="not an experience base"):
        build_base(rollouts, tmp_path)
    assert (tmp_path / "records.jsonl").read_text() == "mine"
    with pytest.raises(InputError, match="no runs of nobody"):
        build_base(rollouts, tmp_path / "base", agents=["nobody"])
    build_base(rollouts, tmp_path / "base", per_task=1)
    with pytest.raises(InputError, match="distilled by extractive"):
        build_base(rollouts, tmp_path / "base", LLMDistiller(endpoint.chat()))
    with FileLock(tmp_path / "base" / ".lock"), pytest.raises(InputError, match="another build"):
        build_base(rollouts, tmp_path / "base")


def test_the_extractive_distiller_quotes_the_run_and_rates_its_evidence():
    def distil(*steps):
        return ExtractiveDistiller().distil("<!-- template -->add is wrong", Run("t", "a", "0", True, "", steps))[0]

    tested = distil(READ, EDIT, TEST, shell("echo 'print(1)' > reproduce.py"), shell("git diff"))
    assert "reproduce" not in tested.summary
    assert tested.abstract == "add is wrong"
    assert "a + b" in tested.summary and "1 passed" in tested.summary and "cat calc" not in tested.summary
    assert tested.confidence > distil(TEST, EDIT).confidence > distil(READ).confidence


def test_issues_lose_the_scaffold_and_prefer_the_problem_statement():
    runs = [Run(f"t{n}", "a", "0", True, f"You are an agent.\nFault {n}\nSubmit.", ()) for n in range(4)]
    issues = find_issues(runs, {"t0": Reference("t0", problem_statement="Stated")})
    assert issues == {"t0": "Stated", "t1": "Fault 1", "t2": "Fault 2", "t3": "Fault 3"}


def test_retrieval_gives_the_top_match_above_the_threshold_and_never_the_tasks_own():
    own, near = "The parser crashes on empty input", "The parser crashes on tabs"
    records = [
        record("own", own),
        record("near", near, 60),
        record("near", near, 80, rollout="1"),
        record("far", "Slow"),
    ]
    retriever = Retriever(ExperienceBase(records))
    assert retriever.retrieve("new", "A parser crashes on empty input!").experience.task_id == "own"
    assert retriever.retrieve("OWN", "A parser crashes on empty input!").experience == records[2]
    match = retriever.retrieve("renamed", own.upper() + "\r\n")
    assert match.experience.task_id == "near"
    assert retriever.retrieve("own", own, match.similarity) is None
    assert retriever.retrieve("new", "Wrong colour", 0) is None
    assert Retriever(ExperienceBase([record("t", "the ?")])).retrieve("new", own) is None


def test_the_stored_example_gives_the_same_answers():
    base, expected = ExperienceBase.load(STORED), json.loads((STORED / "expected.json").read_text())
    assert base.version == expected["version"]
    for case in expected["retrievals"]:
        match = Retriever(base).retrieve(case["task_id"], case["issue"])
        assert (match and match.experience.task_id) == case["found"]
        assert (match and match.similarity) == pytest.approx(case["similarity"])
    assert Thresholds.load(STORED / "thresholds.json").ranking.length == -0.5
    assert read_receipts(STORED)["sim__task-0"].spend.input_tokens == 9000


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("experience.json", '{"format_version": 2}', "upgrade earlycall"),
        ("experience.json", "[", "experience.json is damaged"),
        ("records.jsonl", '{"task_id": "t"}\n', "line 1 .agent"),
        ("records.jsonl", "\n{\n", "line 2"),
    ],
)
def test_a_newer_or_damaged_base_is_refused_by_name(tmp_path, file, content, cause):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    (tmp_path / file).write_text(content)
    with pytest.raises(StoredFormatError, match=cause):
        ExperienceBase.load(tmp_path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [('{"tau_gen": 0.9}', "write 90"), ('{"tau": 1}', "Extra"), ('{"tau_lower": 95}', "must not be above")],
)
def test_mistaken_thresholds_are_refused(tmp_path, content, cause):
    (tmp_path / "thresholds.json").write_text(content)
    with pytest.raises(ValueError, match=cause):
        Thresholds.load(tmp_path / "thresholds.json")


@pytest.mark.slow
def test_the_base_in_mlflow_is_the_version_that_was_built(rollouts, store, eet_command):
    run_id = eet_command("build", rollouts, "--out", "base").split()[-1]
    copy = mlflow.artifacts.download_artifacts(run_id=run_id, artifact_path="experience", dst_path="copy")
    version = ExperienceBase.load("base").version
    assert ExperienceBase.load(copy).version == mlflow.get_run(run_id).data.params["experience"] == version
    assert "<experience>" in eet_command("retrieve", copy, "-", input="The router crashes on a missing key")
