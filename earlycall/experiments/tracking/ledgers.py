"""Logs a live evaluation's report to MLflow."""

import os
from typing import Any

import mlflow

from earlycall.registry.store import open_store, store_errors
from earlycall.reports.page import render_page
from earlycall.reports.report import AgentReport, Report

EXPERIMENT = "earlycall-live"


def log_report(report: Report) -> list[str]:
    """One MLflow run for each ledger, with the whole report as its artifacts. Returns their ids."""
    page, run_ids = render_page(report), []
    open_store()
    with store_errors("log the report"):
        if not {"MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID"} & os.environ.keys():
            mlflow.set_experiment(EXPERIMENT)
        for agent in report.agents:
            metrics = _metrics(agent)
            if report.comparison and agent is report.agents[0]:
                metrics |= _numbers(report.comparison.model_dump(include={"difference"}))
            tags = {"agent": agent.name, "stopping_model": ", ".join(agent.models), "shadow": str(bool(agent.shadow))}
            with mlflow.start_run(run_name=agent.name, tags=tags, description="\n\n".join(agent.warnings)) as run:
                mlflow.log_metrics(metrics)
                mlflow.log_text(report.model_dump_json(indent=2), "report.json")
                mlflow.log_text(page, "report.html")
                run_ids.append(run.info.run_id)
    return run_ids


def _metrics(agent: AgentReport) -> dict[str, float]:
    metrics = _numbers(agent.model_dump(exclude={"runs", "endings"}))
    metrics |= {"runs": len(agent.runs), "coverage": agent.halts.runs / len(agent.runs)}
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
            numbers[prefix + name] = value
    return numbers
