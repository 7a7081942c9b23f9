"""Fits recipes on the training side of one split, and measures them on its other side."""

from collections import Counter
from collections.abc import Callable

from earlycall.errors import InputError
from earlycall.experiments.replay.evaluation import Evaluation, assess
from earlycall.experiments.replay.protocols import Split
from earlycall.stopping.predictor import Predictor
from earlycall.stopping.settings import Recipe
from earlycall.stopping.submodel import Scope, Submodel
from earlycall.stopping.thresholds import Rehearsal
from earlycall.stopping.training import Trainer


class SplitEvaluator:
    """Recipes that differ only in their backbone share history, features and folds, and none is measured twice."""

    def __init__(self, split: Split, orders: int) -> None:
        self.split, self._orders = split, orders
        self._latest: tuple[Recipe, Trainer] | None = None
        self._fitted: dict[str, Predictor] = {}
        self._measured: dict[str, Evaluation] = {}

    def rehearse(self, recipe: Recipe, after_fold: Callable[[int, float], None] | None = None) -> Rehearsal:
        """Out-of-fold figures, from the training side alone."""
        return self._trainer(recipe).rehearse(recipe, self._scopes(recipe)[0], after_fold)

    def rehearse_and_keep(self, recipe: Recipe) -> Rehearsal:
        """The same, for a slow backbone that is sure to be measured later: it is then not trained again."""
        predictor = self._fitted[recipe.model_dump_json()] = self._fit(recipe)
        return predictor.submodels.get(self._scopes(recipe)[0], Submodel()).rehearsal

    def measure(self, recipe: Recipe) -> Evaluation:
        key = recipe.model_dump_json()
        if key not in self._measured:
            if recipe.name == "paper" and self.split.test.runs.is_empty():
                raise InputError("the paper recipe reads trajectories, and the held-out data has none")
            predictor = self._fitted.pop(key, None) or self._fit(recipe)
            self._measured[key] = assess([(self.split, predictor)], self._orders)
        return self._measured[key]

    def reads_trajectories(self, recipe: Recipe) -> bool:
        """False where there are too few runs for a backbone to learn from, so that all backbones are alike."""
        folds: list[int] = []
        self.rehearse(recipe.replace(backbone="logistic", parameters={"max_iter": 1}), lambda n, _: folds.append(n))
        return bool(folds)

    def release(self) -> None:
        """Free the feature table."""
        self._latest = None

    def _fit(self, recipe: Recipe) -> Predictor:
        return self._trainer(recipe).fit(recipe, self._scopes(recipe))

    def _scopes(self, recipe: Recipe) -> list[Scope]:
        """The kinds of task that the held-out side has, the commonest first. This reads no label."""
        counts = Counter(map(self._trainer(recipe).scope, self.split.test.results["task_id"]))
        return [scope for scope, _ in counts.most_common()]

    def _trainer(self, recipe: Recipe) -> Trainer:
        shared = recipe.replace(backbone="lightgbm", parameters={})
        if self._latest is None or self._latest[0] != shared:
            self.release()
            self._latest = shared, Trainer(self.split.train, shared)
        return self._latest[1]
