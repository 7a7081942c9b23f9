"""Moves @champion: through the gate, by force, or back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import orjson
from pydantic import BaseModel

from earlycall.errors import EarlycallError, InputError, StoredFormatError, require_format
from earlycall.registry.aliases import CHALLENGER, CHAMPION, RegisteredModel
from earlycall.registry.gate import Figures, Limits, decide, explain
from earlycall.registry.lock import locked
from earlycall.registry.packaging import load_predictor
from earlycall.registry.store import store_errors
from earlycall.stopping.predictor import Predictor

GATE_RECORD = "earlycall.contest"
FORMAT = 1
ALREADY = "It is the champion already."


@dataclass(frozen=True)
class Verdict:
    name: str
    version: int
    promoted: bool
    """Whether this call moved @champion to `version`."""
    reason: str
    champion: int | None
    """The champion afterwards."""
    figures: Figures | None = None

    def __str__(self) -> str:
        if self.champion == self.version:
            return f"{self.name}@{CHAMPION} is version {self.version}. {self.reason}"
        stays = f"the champion is still version {self.champion}" if self.champion else "there is no champion"
        return f"Version {self.version} of {self.name} was not promoted, and {stays}. {self.reason}"


class GateRecord(BaseModel):
    """What the gate saw, kept on the challenger's version."""

    format: int = FORMAT
    limits: Limits
    figures: Figures
    champion: int | None
    champion_figures: Figures | None


@store_errors("promote the model")
def promote(name: str, version: int | str | None, limits: Limits, measure: Callable[[Predictor], Figures]) -> Verdict:
    """Make a version @challenger, and @champion if it passes the gate. None means the present challenger.

    `measure` must replay every predictor on the same held-out runs.
    """
    model = RegisteredModel(name)
    version = model.resolve(version)
    challenger = load_predictor(model.uri(version))
    with locked(model.client, name):
        model.set_alias(CHALLENGER, version)
    figures = measure(challenger)
    # Measuring takes minutes, so it holds no lock, and starts again if another promotion gets in first.
    while (champion := model.alias(CHAMPION)) != version:
        try:
            theirs = None if champion is None else measure(load_predictor(model.uri(champion)))
        except EarlycallError as error:
            reason = f"The champion could not be measured ({error}). `earlycall promote --force` replaces it."
            with locked(model.client, name):
                model.record(version, "rejected", reason)
            return Verdict(name, version, False, reason, champion, figures)
        judged = GateRecord(limits=limits, figures=figures, champion=champion, champion_figures=theirs)
        if verdict := _settle(model, version, judged):
            return verdict
    return Verdict(name, version, False, f"{ALREADY} {explain(limits, figures)}", version, figures)


@store_errors("promote the model")
def promote_as_measured(name: str, version: int | None = None, limits: Mapping[str, Any] | None = None) -> Verdict:
    """Apply the gate to the figures recorded on a version, with any of its recorded limits replaced."""
    model = RegisteredModel(name)
    version = model.resolve(version)
    if model.alias(CHAMPION) == version:
        return Verdict(name, version, False, ALREADY, version)
    if judged := _gate_record(model, version):
        judged.limits = Limits.model_validate({**judged.limits.model_dump(), **(limits or {})})
        load_predictor(model.uri(version))
        if verdict := _settle(model, version, judged):
            return verdict
    raise InputError(
        f"version {version} of {name} has no figures against the present champion: "
        "measure it with --data BENCH, or skip the gate with --force"
    )


@store_errors("promote the model")
def force(name: str, version: int | None = None) -> Verdict:
    """Skip the gate. The version must still load."""
    model = RegisteredModel(name)
    version = model.resolve(version)
    load_predictor(model.uri(version))
    with locked(model.client, name) as require_lease:
        champion = model.alias(CHAMPION)
        if champion == version:
            return Verdict(name, version, False, ALREADY, version)
        reason = "It was promoted by force, without the gate."
        model.crown(version, _succession(model, champion), "forced", reason, require_lease)
    return Verdict(name, version, True, reason, version)


@store_errors("roll back")
def rollback(name: str) -> Verdict:
    """Return @champion to the version that held it before. Each further call goes one further back."""
    model = RegisteredModel(name)
    with locked(model.client, name) as require_lease:
        champion = model.alias(CHAMPION)
        earlier = [] if champion is None else model.earlier_champions(champion)
        while earlier and (earlier[-1] == champion or model.find(earlier[-1]) is None):
            earlier.pop()
        if champion is None or not earlier:
            raise InputError(f"{name} has no earlier champion to return to: choose one with --version N --force")
        version, reason = earlier.pop(), f"It was restored by a rollback from version {champion}."
        model.crown(version, earlier, "restored", reason, require_lease)
        model.record(champion, "rolled back", f"It was rolled back to version {version}.")
    return Verdict(name, version, True, reason, version)


def _settle(model: RegisteredModel, version: int, judged: GateRecord) -> Verdict | None:
    """None if the champion is no longer the one that was measured."""
    wins, reason = decide(judged.limits, judged.figures, judged.champion_figures)
    with locked(model.client, model.name) as require_lease:
        if model.alias(CHAMPION) != judged.champion:
            return None
        model.tag(version, GATE_RECORD, judged.model_dump_json())
        if wins:
            model.crown(version, _succession(model, judged.champion), "promoted", reason, require_lease)
        else:
            model.record(version, "rejected", reason)
    return Verdict(model.name, version, wins, reason, version if wins else judged.champion, judged.figures)


def _succession(model: RegisteredModel, champion: int | None) -> list[int]:
    return [] if champion is None else [*model.earlier_champions(champion), champion]


def _gate_record(model: RegisteredModel, version: int) -> GateRecord | None:
    text, what = model.get(version).tags.get(GATE_RECORD), f"the tag {GATE_RECORD} on {model.uri(version)}"
    if text is None:
        return None
    try:
        record = orjson.loads(text)
        require_format(what, record["format"], FORMAT)
        return GateRecord.model_validate(record)
    except (ValueError, KeyError, TypeError) as error:
        raise StoredFormatError(f"{what} is damaged: measure the version again with --data BENCH") from error
