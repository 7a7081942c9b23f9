"""Puts a model through the promotion gate.

A registered model has learnt from every run, so no run can test it. The gate therefore compares recipes: each
version's recipe is fitted again without the held-out data, and measured on it.
"""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import orjson
import polars as pl

from earlycall.errors import StoredFormatError, require_format
from earlycall.experiments.progress import Narrator
from earlycall.experiments.replay.evaluation import Evaluation, Progress
from earlycall.experiments.replay.protocols import Protocol
from earlycall.experiments.sweep.evaluator import SplitEvaluator
from earlycall.experiments.sweep.held_out import FORMAT, SweepSplit
from earlycall.experiments.sweep.runs import hide_download_bars
from earlycall.registry import Figures, Limits, Verdict, chance_distortion, load_predictor, log_predictor, promote
from earlycall.registry.aliases import RegisteredModel
from earlycall.registry.store import store_errors
from earlycall.stopping.dataset import Dataset
from earlycall.stopping.predictor import Predictor
from earlycall.stopping.settings import Recipe
from earlycall.stopping.training import fit_predictor

HELD_OUT, FINGERPRINT = "earlycall.held_out", "earlycall.data_fingerprint"
_ORDERS = 10


def register_and_promote(
    name: str,
    dataset: Dataset,
    recipe: Recipe,
    held_out: SweepSplit,
    evaluator: SplitEvaluator,
    max_overhead_ms: float,
    progress: Progress,
) -> tuple[Verdict, list[str]]:
    """Register the recipe, fitted on all the data, as the challenger. Returns the gate's verdict, and any advice."""
    progress("fitting the winner on all the data")
    evaluator.release()
    version = int(log_predictor(fit_predictor(dataset, recipe), registered_name=name).registered_model_version or 0)
    model = RegisteredModel(name)
    model.tag(version, HELD_OUT, held_out.model_dump_json())
    model.tag(version, FINGERPRINT, dataset.fingerprint)
    limits = _limits(recipe, {"max_overhead_ms": max_overhead_ms})
    verdict = _promote(name, version, limits, evaluator, progress)
    if verdict.champion is None or model.get(verdict.champion).tags.get(FINGERPRINT) == dataset.fingerprint:
        return verdict, []
    return verdict, [
        f"The champion was fitted on other data than this folder's. To serve version {version} all the same: "
        f"earlycall promote {shlex.quote(name)} --version {version} --force"
    ]


@store_errors("promote the model")
def promote_on_folder(
    name: str,
    version: int | None,
    folder: Path,
    limits: Mapping[str, Any],
    protocol: Protocol | None = None,
    hold_out: Sequence[str] = (),
) -> Verdict:
    """By default on what the version's own sweep held out, which its search never saw, and under its own limits."""
    hide_download_bars()
    model, narrate = RegisteredModel(name), Narrator()
    version = model.resolve(version)
    recipe = load_predictor(model.uri(version)).recipe
    gate = _limits(recipe, limits)
    text = model.get(version).tags.get(HELD_OUT)
    recorded = None if text is None else read_held_out(text, f"the tag {HELD_OUT} on {model.uri(version)}")
    dataset = narrate.load(folder, text=True)
    if recorded and protocol in (None, recorded.protocol):
        present = set(dataset.results["agent"])
        protocol, hold_out = recorded.protocol, hold_out or [agent for agent in recorded.agents if agent in present]
    held_out = SweepSplit.choose(dataset, protocol, hold_out, recipe.seed)
    evaluator = SplitEvaluator(held_out.split(dataset), _ORDERS)
    narrate(f"holding out {evaluator.split.name} ({held_out.protocol})")
    return _promote(name, version, gate, evaluator, narrate)


def read_held_out(text: str, what: str) -> SweepSplit:
    try:
        record = orjson.loads(text)
        require_format(what, record["format"], FORMAT)
        return SweepSplit.model_validate(record)
    except (ValueError, KeyError, TypeError) as error:
        raise StoredFormatError(f"{what} is damaged: correct it or delete it") from error


def gate_figures(evaluation: Evaluation, accuracy: float) -> Figures:
    decisions, figures = evaluation.decisions, evaluation.figures
    orders = decisions["order"].n_unique()
    agents = decisions.group_by("agent").agg(
        halts=pl.col("stop_step").count() / orders,
        errors=(pl.col("predicted") != pl.col("resolved")).sum() / orders,
        runs=pl.len() // orders,
    )
    return Figures(
        halts=float(agents["halts"].sum()),
        errors=float(agents["errors"].sum()),
        steps_saved=figures["steps_saved"] or 0,
        distortion=figures["distortion"] or 0,
        distortion_noise=chance_distortion(agents.sort("agent").select("halts", "runs").rows(), accuracy),
        overhead_ms=figures["overhead_p50_ms"] or 0,
    )


def _limits(recipe: Recipe, given: Mapping[str, Any]) -> Limits:
    return Limits.model_validate({"accuracy": recipe.accuracy, "max_distortion": recipe.distortion_budget, **given})


def _promote(name: str, version: int, limits: Limits, evaluator: SplitEvaluator, progress: Progress) -> Verdict:
    def measure(predictor: Predictor) -> Figures:
        progress(f"gate: measuring the recipe of model {predictor.model_id}")
        return gate_figures(evaluator.measure(predictor.recipe), limits.accuracy)

    return promote(name, version, limits, measure)
