"""What a sweep asks of a recipe: how it does out of fold, and how it does on the held-out data."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import ClassVar, Generic, TypeVar

from earlycall.errors import InputError
from earlycall.experiments.budget.evaluation import BudgetEvaluation
from earlycall.experiments.replay.evaluation import Evaluation, add_plain_baselines, assess
from earlycall.experiments.replay.experiment import Progress
from earlycall.experiments.replay.metrics import Metrics
from earlycall.experiments.replay.protocols import Split
from earlycall.experiments.sweep.fitter import AfterFold, SplitFitter
from earlycall.stopping.settings import NO_BACKBONE, Recipe
from earlycall.stopping.training_set import PREFIXES_PER_RUN

AnyEvaluation = Evaluation | BudgetEvaluation
_Measured = TypeVar("_Measured", bound=AnyEvaluation)

_ORDERS = 10


class Evaluator(ABC, Generic[_Measured]):
    worthwhile: ClassVar[float]
    """The lead in value over history alone for which a backbone is worth having."""

    def __init__(self, split: Split, orders: int | None) -> None:
        self.split, self.fitter, self._orders = split, SplitFitter(split), orders
        self._measured: dict[str, _Measured] = {}

    @abstractmethod
    def rehearse(self, recipe: Recipe, after_fold: AfterFold = None) -> Metrics:
        """Out-of-fold figures, from the training side alone."""

    @abstractmethod
    def value(self, recipe: Recipe, figures: Metrics) -> float:
        """What a study maximises."""

    @abstractmethod
    def history_value(self, recipe: Recipe) -> float:
        """That of history alone, on the scale of the backbones' values."""

    @abstractmethod
    def outcome(self, recipe: Recipe, figures: Metrics) -> str:
        """A trial's figures in a few words."""

    @abstractmethod
    def in_full(self, recipe: Recipe, baselines: bool, progress: Progress) -> _Measured:
        """What `earlycall evaluate` would give for the winner."""

    @abstractmethod
    def _assess(self, recipe: Recipe) -> _Measured: ...

    def confirms(self, tuned: Recipe, untuned: Recipe) -> bool:
        """Whether a tuned planner is to be used. Threshold halts have none."""
        return False

    def measure(self, recipe: Recipe) -> _Measured:
        if (key := recipe.model_dump_json()) not in self._measured:
            self._measured[key] = self._assess(recipe)
        return self._measured[key]


class HaltEvaluator(Evaluator[Evaluation]):
    """Threshold halts are worth the steps that they save within the limits."""

    worthwhile = 0.01

    def rehearse(self, recipe: Recipe, after_fold: AfterFold = None) -> Metrics:
        rehearsal = self.fitter.main_submodel(recipe, after_fold).rehearsal
        levels = {f"threshold_{key}": level for key, level in rehearsal.thresholds._asdict().items() if level <= 1}
        return rehearsal.model_dump(exclude={"thresholds"}) | levels

    def value(self, recipe: Recipe, figures: Metrics) -> float:
        return figures["steps_saved"] or 0.0

    def history_value(self, recipe: Recipe) -> float:
        if recipe.name == "paper" or not recipe.use_history:
            return 0.0
        return self.value(recipe, self.rehearse(recipe.replace(backbone=NO_BACKBONE, parameters={})))

    def outcome(self, recipe: Recipe, figures: Metrics) -> str:
        return f"saves {self.value(recipe, figures):.1%} of steps out of fold"

    def in_full(self, recipe: Recipe, baselines: bool, progress: Progress) -> Evaluation:
        measured = self.measure(recipe)
        winner = replace(measured, baselines={}, baseline_curves={}, baseline_totals={}, notes=list(measured.notes))
        if not baselines:
            return winner
        same_limits = recipe.replace(backbone="lightgbm", parameters={}, use_history=True)
        # In full, the paper's method would be the dearest part of a sweep.
        quicker = {
            "folds": 1,
            "max_prefixes": recipe.max_prefixes or max(PREFIXES_PER_RUN * len(self.split.train.runs), 10),
            "parameters": {"learning_rate": 0.1, "early_stopping_round": 15},
        }
        models = {
            "history": same_limits.replace(name="default", backbone=NO_BACKBONE),
            "paper": same_limits.replace(name="paper", families=None, threshold=0.95, **quicker),
        }
        for name, other in models.items():
            progress(f"measuring the {name} baseline")
            try:
                winner.compare_with(name, self.measure(other))
            except InputError as error:
                winner.notes.append(f"No {name} baseline: {error}.")
        add_plain_baselines(winner, [self.split])
        return winner

    def _assess(self, recipe: Recipe) -> Evaluation:
        return assess([(self.split, self.fitter.predictor(recipe))], self._orders or _ORDERS)
