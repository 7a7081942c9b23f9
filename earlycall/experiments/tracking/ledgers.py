"""Logs a live evaluation's report to MLflow."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import mlflow

from earlycall.registry.store import mark_as_training, open_store, store_errors
from earlycall.reports import wording
from earlycall.reports.contents import AgentReport, Report
from earlycall.reports.page import render_page

EXPERIMENT = "earlycall-live"
_NOT_IN_A_KEY = re.compile(r"[^\w\- ]")


def log_report(report: Report) -> list[str]:
    """One MLflow run for each ledger and, with three or more, one for the series. Returns their ids."""
    artifacts = {"report.json": report.model_dump_json(indent=2), "report.html": render_page(report)}
    run_ids, names = [], wording.distinct_names(report)
    open_store()
    with store_errors("log the report"):
        if not {"MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID"} & os.environ.keys():
            mlflow.set_experiment(EXPERIMENT)
        for name, agent in zip(names, report.agents, strict=True):
            metrics = _metrics(agent)
            if report.comparison and agent is report.agents[0]:
                metrics |= _numbers(report.comparison.model_dump(include={"difference"}))
            with _run(name, _tags(agent), [wording.headline(agent), *agent.warnings], artifacts) as run_id:
                mlflow.log_metrics(metrics)
                run_ids.append(run_id)
        if report.ranking:
            steps = {f"step {step}": name for step, name in enumerate(names, 1)}
            with _run("checkpoints", steps, [wording.verdict(report) or ""], artifacts) as run_id:
                for one in sorted(report.ranking, key=lambda one: one.agent):
                    ends = {"score_low": one.score.low, "score_high": one.score.high}
                    mlflow.log_metrics({"score": one.score.estimate, **ends}, step=one.agent + 1)
                run_ids.append(run_id)
    return run_ids


@contextmanager
def _run(name: str, tags: dict[str, str], sentences: list[str], artifacts: dict[str, str]) -> Iterator[str]:
    description = "\n\n".join(re.sub(r"([\\`*_\[\]<>#|~&])", r"\\\1", sentence) for sentence in sentences)  # Markdown.
    with mlflow.start_run(run_name=name, tags=tags, description=description) as run:
        mark_as_training(run.info.experiment_id)
        yield run.info.run_id
        for file, text in artifacts.items():
            mlflow.log_text(text, file)


def _tags(agent: AgentReport) -> dict[str, str]:
    tags = {"agent": agent.name, "stopping_model": ", ".join(agent.models), "shadow": str(bool(agent.shadow))}
    known = {"benchmark": agent.benchmark, "verdict": agent.check and agent.check.findings.verdict}
    return tags | {name: value for name, value in known.items() if value}


def _metrics(agent: AgentReport) -> dict[str, float]:
    metrics = _numbers(agent.model_dump(exclude={"runs", "endings"}))
    metrics |= {"runs": len(agent.runs), "coverage": agent.halts.runs / max(len(agent.runs), 1)}
    for one in agent.metrics.rollouts:
        metrics |= _numbers({f"pass_at_{one.k}": asdict(one.any_passes), f"pass_all_{one.k}": asdict(one.all_pass)})
    for category in agent.metrics.categories:
        key = f"category/{_NOT_IN_A_KEY.sub('_', category.name)[:200]}"
        while f"{key}/estimate" in metrics:
            key += "_"
        metrics |= _numbers(asdict(category.score), f"{key}/")
    # Under the name that a replay logs, so that the forecast and the live result can be compared.
    if agent.saved.steps is not None and (whole := agent.saved.steps + (agent.spent.steps or 0)):
        metrics["steps_saved"] = agent.saved.steps / whole
    return metrics


def _numbers(fields: dict[str, Any], prefix: str = "") -> dict[str, float]:
    numbers: dict[str, float] = {}
    for name, value in fields.items():
        if isinstance(value, dict):
            numbers |= _numbers(value, f"{prefix}{name}/")
        elif isinstance(value, int | float):
            numbers[prefix + name] = float(value)
    return numbers
