"""Chooses thresholds on validation tasks with Optuna, and fits the weights that rank candidates."""

from collections.abc import Callable, Sequence

import numpy as np
import optuna
from pydantic import BaseModel, ConfigDict, Field
from scipy.optimize import minimize
from scipy.special import log_expit

from earlycall.experience import Ranking, Thresholds, choice
from earlycall.experience.tuning.candidates import Rollouts, SelectionReplay, group_rollouts
from earlycall.experience.tuning.milestones import MilestoneReplay
from earlycall.experience.tuning.traces import Figures, Scored

_MIN_MIXED_TASKS = 10
_RANKING_PENALTY = 1.0


class Goal(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    max_loss: float = Field(1.0, ge=0, le=100)
    """Points of resolve rate that a stop may lose. For the milestone stop, in the worst case."""
    save: float | None = Field(None, gt=0, lt=1)
    """If set, selection instead saves this share of the candidates, and loses as little as it can."""
    trials: int = Field(120, ge=1)
    orders: int = Field(20, ge=1, le=1000)
    seed: int = Field(0, ge=0, lt=2**31)


def tune(runs: Sequence[Scored], goal: Goal, *, use_experience: bool = True) -> Thresholds:
    """A stop for which no setting meets the goal is switched off."""
    start = Thresholds(tau_sim=Thresholds().tau_sim if use_experience else 1).without_stops()
    thresholds = _tune_milestone(runs, goal, start, use_experience and any(run.informed for run in runs))
    groups = group_rollouts(runs, thresholds.tau_sim)
    if not groups:
        return thresholds
    return _tune_selection(groups, goal, thresholds.model_copy(update={"ranking": fit_ranking(groups)}))


def fit_ranking(groups: Sequence[Rollouts]) -> Ranking:
    """Learns from pairs of one task's candidates. Across tasks, confidence mostly measures how hard the task is."""
    differences = []
    for group in groups:
        rows = choice.evidence(group.scores, group.steps, group.likeness)
        pairs = rows[group.resolved][:, None] - rows[~group.resolved][None]
        if pairs.size:
            differences.append(pairs.reshape(-1, rows.shape[1]))
    if len(differences) < _MIN_MIXED_TASKS:
        return Ranking()
    weights = np.concatenate([np.full(len(pairs), 1 / len(pairs)) for pairs in differences])
    table = np.concatenate(differences)
    scale = np.sqrt(np.average(table**2, axis=0, weights=weights) / 2) + 1e-3

    def loss(coefficients: np.ndarray) -> float:
        return _RANKING_PENALTY * coefficients @ coefficients - weights @ log_expit(table @ (coefficients / scale))

    # More confidence or agreement never counts against a candidate. Length may count either way.
    bounds = [(None if name == "length" else 0, None) for name in Ranking.model_fields]
    fitted = minimize(loss, np.zeros(len(scale)), bounds=bounds).x / scale
    return Ranking(**dict(zip(Ranking.model_fields, fitted.round(4).tolist(), strict=True)))


def _tune_milestone(runs: Sequence[Scored], goal: Goal, off: Thresholds, reads_experience: bool) -> Thresholds:
    replay = MilestoneReplay(runs)

    def suggest(trial: optuna.Trial) -> dict[str, float]:
        changes = {"tau_gen": trial.suggest_float("tau_gen", 50, 100, step=0.5)}
        if reads_experience:
            changes["tau_sim"] = trial.suggest_float("tau_sim", 0, 0.5, step=0.025)
        return changes

    def judge(thresholds: Thresholds) -> tuple[float, float]:
        figures = replay.play(thresholds).figures()
        # Input tokens are most of the bill, and unlike dollars they are always known or estimated.
        saving = -_figure(figures, "input_tokens_change")
        return saving, -_figure(figures, "resolve_rate_change_worst") - goal.max_loss / 100

    return _search(off, suggest, judge, goal, goal.trials if reads_experience else -(-goal.trials // 3))


def _tune_selection(groups: Sequence[Rollouts], goal: Goal, off: Thresholds) -> Thresholds:
    replay = SelectionReplay(groups, off.ranking, goal.orders, goal.seed)

    def suggest(trial: optuna.Trial) -> dict[str, float]:
        return {
            "tau_upper": trial.suggest_float("tau_upper", 50, 100, step=0.5),
            "tau_lower": trial.suggest_float("tau_lower", 0, 50, step=1),
            "agreement": trial.suggest_float("agreement", 0, 10, step=0.25),
        }

    def judge(thresholds: Thresholds) -> tuple[float, float]:
        figures = replay.play(thresholds).figures()
        saved = _figure(figures, "candidates_saved")
        if goal.save is None:
            return saved, -_figure(figures, "resolve_rate_change") - goal.max_loss / 100
        # Not the resolve rate itself: a search would pick the thresholds at which the selector happened to be lucky.
        return _figure(figures, "resolve_rate_best_made"), goal.save - saved

    return _search(off, suggest, judge, goal, goal.trials)


def _search(
    off: Thresholds,
    suggest: Callable[[optuna.Trial], dict[str, float]],
    judge: Callable[[Thresholds], tuple[float, float]],
    goal: Goal,
    trials: int,
) -> Thresholds:
    """`judge` gives the value to raise, and by how much the goal's limit is broken."""
    tried = [(*judge(off), off)]

    def objective(trial: optuna.Trial) -> float:
        thresholds = Thresholds.model_validate(off.model_dump() | suggest(trial))
        value, excess = judge(thresholds)
        trial.set_constraint("limit", excess)
        tried.append((value, excess, thresholds))
        return value

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=goal.seed))
        study.optimize(objective, n_trials=trials)
    finally:
        optuna.logging.set_verbosity(verbosity)
    allowed = [(value, -excess, thresholds) for value, excess, thresholds in tried if excess <= 1e-12]
    return max(allowed, key=lambda found: found[:2])[2] if allowed else off


def _figure(figures: Figures, name: str) -> float:
    return figures[name] or 0.0
