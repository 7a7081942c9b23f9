"""What a sweep searches, and how it is run."""

import re
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, SecretStr

from earlycall.backbones import BUILT_IN, backbone_class
from earlycall.errors import InputError, MissingExtraError
from earlycall.experiments.replay.protocols import Protocol
from earlycall.stopping.settings import Recipe

VECTOR_BACKBONES = ("lightgbm", "logistic", "mlp")
_EXTRAS = {"mlp": ("torch",), "judge": ("torch", "transformers", "peft")}
_JUDGE_SAMPLE = {"cpu": {"folds": 1, "stride": 10, "max_prefixes": 1000}, "cuda": {"folds": 1}}
_JUDGE_TRIALS = {"cpu": 1, "cuda": 4}


class Sweep(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    recipe: Recipe = Recipe()
    """What every trial shares. Its backbone and parameters are what the sweep varies."""
    backbones: tuple[str, ...] = ()
    """By default the three vector backbones, or the two that need no torch."""
    judge: bool = False
    parameters: dict[str, dict[str, Any]] = {}
    """For each backbone, the parameters that are held fixed."""
    trials: int = Field(12, ge=1, le=10_000)
    judge_trials: int | None = Field(None, ge=1, le=10_000)
    protocol: Protocol | None = None
    """By default new-agent, or new-task where there is only one agent."""
    hold_out: tuple[str, ...] = ()
    orders: int = Field(10, ge=1, le=1000)
    max_overhead_ms: float = Field(100.0, gt=0)
    baselines: bool = True
    name: str | None = None
    """The registered model. By default earlycall-<folder name>."""
    registers: bool = True
    storage: SecretStr | None = None
    heartbeat: int = Field(10, ge=1, le=3600)
    """Seconds between a running trial's signs of life."""

    def settled(self, note: Callable[[str], None]) -> Self:
        """With the defaults that depend on this machine filled in. What cannot work fails here, before any work."""
        backbones = [name.lower() if name.lower() in BUILT_IN else name for name in self.backbones]
        if not backbones:
            backbones = [name for name in VECTOR_BACKBONES if _installed(name)]
            if "mlp" not in backbones:
                note("The MLP is left out, as torch is not installed: the 'mlp' extra adds it.")
        backbones = list(dict.fromkeys([*backbones, *["judge"] * self.judge]))
        if strays := sorted(set(self.parameters) - set(backbones)):
            raise InputError(f"parameters are given for {', '.join(strays)}, but the sweep has {', '.join(backbones)}")
        for name in backbones:
            if not _installed(name):
                raise MissingExtraError(f"The {name} backbone", name)
            backbone_class(name)(self.parameters.get(name, {}), self.recipe.seed)
        recipe, judge_trials = self.recipe, self.judge_trials
        if "judge" in backbones:
            from earlycall.backbones.judge_network import best_device

            given = recipe.model_fields_set
            recipe = recipe.replace(**{k: v for k, v in _JUDGE_SAMPLE[best_device()].items() if k not in given})
            judge_trials = judge_trials or _JUDGE_TRIALS[best_device()]
            note(
                f"With the judge, every backbone has folds={recipe.folds}, stride={recipe.stride} and "
                f"max_prefixes={recipe.max_prefixes}."
            )
        recipe = recipe.replace(backbone="lightgbm", parameters={}, threshold=None)
        return self.model_copy(update={"backbones": tuple(backbones), "recipe": recipe, "judge_trials": judge_trials})

    def budget(self, backbone: str) -> int:
        return (self.judge_trials or self.trials) if backbone == "judge" else self.trials

    def untuned(self, backbone: str) -> Recipe:
        return self.recipe.replace(backbone=backbone, parameters=self.parameters.get(backbone, {}))

    def model_name(self, benchmark: str) -> str:
        name = self.name or f"earlycall-{benchmark}"
        if self.registers and (found := re.search(r"[/:@?#%]", name)):
            raise InputError(f"a model URI cannot hold the {found[0]!r} in {name!r}: choose another name with --name")
        return name


def parameters_by_backbone(flat: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """From names such as `judge.model`."""
    grouped: dict[str, dict[str, Any]] = {}
    for key, value in flat.items():
        backbone, _, name = key.partition(".")
        if not name:
            raise InputError(f"say whose parameter {key!r} is, as in lightgbm.{key}=VALUE")
        grouped.setdefault(backbone, {})[name] = value
    return grouped


def _installed(backbone: str) -> bool:
    return all(find_spec(module) for module in _EXTRAS.get(backbone, ()))
