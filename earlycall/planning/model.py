"""Predicts the agent's reward on each task from history and from its results so far.

A Bayesian logistic regression with history's log odds as its offset. Its priors have heavy tails: they hold an
ordinary agent close to history, and let go when the results insist.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit

from earlycall.history.known import History
from earlycall.history.profiles import ROLLOUT_LIKENESS
from earlycall.planning.hedge import hedged, strangeness
from earlycall.planning.peers import Peers
from earlycall.planning.roster import Roster
from earlycall.planning.settings import PlanSettings

_ABILITY_SPREAD, _SHIFT_SPREAD, _UNKNOWN_SPREAD, _PATTERN_SPREAD = 0.8, 0.4, 1.0, 1.4
_PEERS, _RELATED, _BASELINE = (1.2, 0.7), (1.0, 0.8), (1.5, 1.0)
"""The prior mean and spread of the weight on the surprises of the likest agents, related ones and the baseline."""
_TAIL = 2.0
"""Degrees of freedom of the priors."""
_MAX_CATEGORIES = 40
_MAX_ITERATIONS, _SETTLED = 20, 0.03


@dataclass(frozen=True)
class Prediction:
    """One entry a task."""

    fitted: np.ndarray
    left_out: np.ndarray
    """As if the task's own results had not been seen. The interval and the chances use only this."""
    influence: np.ndarray
    """How much a result on the task moves the predicted total of the runs that were not made."""
    strangeness: float = 1.0
    """The squared errors of history, moved to this agent's level, over those that it expects."""


class AgentModel:
    def __init__(
        self, history: History, roster: Roster, settings: PlanSettings, baseline: np.ndarray | None = None
    ) -> None:
        """`baseline` has each task's mean reward, or NaN."""
        self._size = roster.size
        known = roster.known
        self._offset = roster.log_odds.copy()
        columns = [(roster.discrimination, 0.0, _ABILITY_SPREAD), (np.ones(len(known)), 0.0, _SHIFT_SPREAD)]
        if known.any():
            centre = np.log(expit(self._offset[known]).mean() / expit(-self._offset[known]).mean())
            self._offset[~known] = centre
            columns.append((self._offset - centre, 0.0, settings.slope_spread))
        if not known.all():
            columns.append((~known * 1.0, 0.0, _UNKNOWN_SPREAD))
        sizes = np.bincount(roster.category + 1)[1:]
        for category in np.argsort(-sizes, kind="stable")[:_MAX_CATEGORIES]:
            if 1 < sizes[category] < len(known):
                columns.append(((roster.category == category) * 1.0, 0.0, settings.category_spread))

        columns += [(pattern, 0.0, _PATTERN_SPREAD) for pattern in roster.from_history(history.fitted.patterns, 0.0)]
        self._peers: dict[int, Peers] = {}
        related = np.array([agent in history.related for agent in history.agents], bool)
        for group, prior in ((~related, _PEERS), (related, _RELATED)):
            if group.any():
                self._peers[len(columns)] = peers = Peers(history, roster, group, settings.likeness_rate)
                columns.append((peers.say(np.zeros(len(known), bool), np.zeros(len(known))), *prior))

        self._set(columns)
        if baseline is not None:
            seen = np.isfinite(baseline)
            rewards = np.where(seen, baseline, 0)
            self._set(columns[:2])
            self._offset += self._features @ self._solve(self._features[seen], seen, seen * 1.0, rewards)[0]
            self._set([*columns, (np.where(seen, rewards - expit(self._offset), 0), *_BASELINE)])
        self.prior_log_odds = self._offset + self._features @ self._means

    def predict(self, count: np.ndarray, mean: np.ndarray, stands_for: np.ndarray | float = 1.0) -> Prediction:
        """From each task's number of grades, their mean, and their relative weight."""
        seen, features = count > 0, self._features
        if not seen.any():
            prior = expit(self.prior_log_odds)
            return Prediction(prior, prior, np.zeros(len(seen)))
        for column, peers in self._peers.items():
            features[:, column] = peers.say(seen, mean)
        worth = stands_for * count / (1 + np.maximum(count - 1, 0) * ROLLOUT_LIKENESS)
        rows = features[seen]
        weights, covariance = self._solve(rows, seen, worth, mean)
        log_odds = np.clip(self._offset + features @ weights, -12, 12)
        fitted = expit(log_odds)
        spread, reach = fitted * (1 - fitted), rows @ covariance
        doubt = (reach * rows).sum(1)
        leverage = np.minimum(worth[seen] * spread[seen] * doubt, 0.9)
        log_odds[seen] -= doubt * worth[seen] * (mean - fitted)[seen] / (1 - leverage)
        influence = np.zeros(len(seen))
        influence[seen] = worth[seen] * (reach @ (((self._size - count) * spread) @ features))
        fitted, left_out = hedged(fitted, expit(np.clip(log_odds, -12, 12)), worth, mean)
        strange = strangeness(self.prior_log_odds[seen], (stands_for * count)[seen], mean[seen])
        return Prediction(fitted, left_out, influence, strange)

    def _set(self, columns: list[tuple[np.ndarray, float, float]]) -> None:
        values, means, spreads = zip(*columns, strict=True)
        self._features, self._means, self._variances = np.array(values).T.copy(), np.array(means), np.square(spreads)

    def _solve(
        self, rows: np.ndarray, seen: np.ndarray, worth: np.ndarray, mean: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The weights and their covariance: Newton steps, each followed by an update of the priors' scales."""
        offset, worth, mean = self._offset[seen] + rows @ self._means, worth[seen], mean[seen]
        shift, pull = np.zeros(len(self._means)), 1 / self._variances
        log_odds = offset
        for _ in range(_MAX_ITERATIONS):
            chance = expit(log_odds)
            covariance = np.linalg.inv((rows.T * (worth * chance * (1 - chance))) @ rows + np.diag(pull))
            step = covariance @ ((worth * (mean - chance)) @ rows - pull * shift)
            move = rows @ step
            if (largest := np.abs(move).max()) > 1:  # A long Newton step can overshoot.
                before = _loss(log_odds, mean, worth, shift, pull)
                while largest > 1 and _loss(log_odds + move, mean, worth, shift + step, pull) > before:
                    step, move, largest = step / 2, move / 2, largest / 2
            shift, log_odds = shift + step, log_odds + move
            if largest < _SETTLED:
                break
            pull = (_TAIL + 1) / (_TAIL * self._variances + shift**2 + covariance.diagonal())
        return self._means + shift, covariance


def _loss(log_odds: np.ndarray, mean: np.ndarray, worth: np.ndarray, shift: np.ndarray, pull: np.ndarray) -> float:
    return float(pull @ shift**2 / 2 - worth @ (mean * log_odds + log_expit(-log_odds)))
