"""Estimates a total of rewards from a sample. docs/planning.md gives the reasons."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, stdtrit

from earlycall.planning.sample import TaskSample

_IMAGINED_SURPRISES = 0.2
"""A sample with no surprise among the sure-looking runs does not show that there is none."""
_LEAN = 0.5
"""How far the interval's centre moves from the unbiased total to the sharp one."""
_CREDIT, _MOST_NOISE = 0.75, 0.3
"""The interval takes credit for this part of the noise that the move removes, counting at most that share of the
variance as noise. The rest pays for the bias of a model that is wrong by too little to be noticed."""
_FOR_STRANGERS = 0.5
"""The most that is added to the variance for an agent unlike history, whose chances moved while it was sampled."""
_WILSON = 2 / 3
"""Of Wilson's shift, which is exact only where the variance is wholly the model's."""
_Z = 1.96
_HALT_BIAS = 0.1
"""How far the predictions at halts are usually off, all in one direction."""
_DOUBTED_AT = 3.0
"""The size of a correction, in its own standard errors, at which the model is as likely wrong as right."""


@dataclass(frozen=True)
class Side:
    """Where the total is if every ungraded run went against this side, and its standard error towards it."""

    centre: float
    error: float


@dataclass(frozen=True)
class TotalEstimate:
    sharp: float
    unbiased: float
    error: float
    below: Side
    above: Side
    freedom: float
    least: float
    most: float
    """The two bounds that hold for certain."""
    disagreement: float
    """How far the results lie from the model, in standard errors."""

    def interval(self, added_variance: float = 0.0) -> tuple[float, float]:
        """At 95%. `added_variance` is of what the sample cannot settle, such as a rerun's luck."""
        reach = float(stdtrit(self.freedom, 0.975))
        low, high = self.below.centre - reach * self.below.error, self.above.centre + reach * self.above.error
        low, high = (min(max(end, self.least), self.most) for end in (low, high))
        low, high = min(low, self.sharp), max(high, self.sharp)
        if not added_variance:
            return low, high
        added = _Z * np.sqrt(added_variance)
        down, up = np.hypot([self.sharp - low, high - self.sharp], added).tolist()
        return self.sharp - down, self.sharp + up


def estimate_total(sample: TaskSample, trust: float, among: np.ndarray | None = None) -> TotalEstimate:
    """The total over the runs of the tasks in `among`, or of all."""
    inside = np.ones(len(sample.size), bool) if among is None else among
    size, predicted = sample.size * inside, sample.prediction.left_out
    least = float(sample.reward_sum @ inside)
    most = least + float((sample.size - sample.graded) @ inside)

    drawn = np.flatnonzero((sample.count + sample.missing > 0) & inside)
    part = _Drawn(sample, drawn)
    model_total = float(size @ predicted)
    correction, seen_variance = part.correction(predicted[drawn])
    by_task = sample.expected_variance(sample.chance) * inside
    expected = float(by_task.sum()) + part.expected_halt_variance
    sharp, disagreement, removed = _sharpen(sample, inside, part, model_total + correction, trust, expected)
    scale = (1 - _CREDIT * removed) * (1 + _FOR_STRANGERS * min(max(sample.prediction.strangeness - 1, 0), 1))
    centre = model_total + _LEAN * (sharp - model_total - correction)

    sides = []
    shift, allowances = _allowances(sample, size, sample.chance, by_task)
    for filling, added in zip((0.0, 1.0), allowances, strict=True):
        moved, variance = part.correction(filling) if part.missing.any() else (correction, seen_variance)
        sides.append(Side(centre + moved + shift, float(np.sqrt(scale * _believed(variance, expected) + added))))
    informative = float(part.count @ (sample.chance[drawn] < sample.halt_weight))
    if not part.count.any() or least == most:
        sides, error = [Side(least, 0.0), Side(most, 0.0)], (most - least) / 4
    else:
        error = float(np.sqrt(scale * _believed(seen_variance, expected)))
    sharp = min(max(sharp, least), most)
    unbiased = least if least == most else model_total + correction
    return TotalEstimate(sharp, unbiased, error, sides[0], sides[1], max(informative, 2.0), least, most, disagreement)


def expected_half_width(sample: TaskSample, chance: np.ndarray) -> float:
    """Of the total's interval at these chances, if the results turn out as the model expects."""
    by_task = sample.expected_variance(chance)
    errors = np.sqrt(by_task.sum() + np.array(_allowances(sample, sample.size, chance, by_task)[1]))
    return float(stdtrit(max(sample.size @ chance, 2), 0.975) * errors.mean())


def _believed(seen: float, expected: float) -> float:
    """A variance that the results put under the model's may be luck, so it is only half believed."""
    return max(seen, (seen + expected) / 2)


def _allowances(
    sample: TaskSample, size: np.ndarray, chance: np.ndarray, by_task: np.ndarray
) -> tuple[float, list[float]]:
    """A shift of the interval, and a variance to add below and above.

    The shift is Wilson's: had the total been another, so had its variance. The imagined surprises are a failure where
    a pass was expected, and the reverse.
    """
    predicted = sample.prediction.left_out
    weight = sample.halt_weight / np.maximum(chance, 1 / sample.size.sum())
    skew = _WILSON * float(by_task @ ((weight - 1) * (1 - 2 * predicted)) / max(by_task.sum(), 1e-9))
    unseen = [(size * room) @ (weight * (weight - 1) * room**2) / (size @ room) for room in (predicted, 1 - predicted)]
    return _Z**2 * skew / 2, [float(_IMAGINED_SURPRISES * one + (_Z * skew / 2) ** 2) for one in unseen]


class _Drawn:
    """The tasks that have a run in the sample."""

    def __init__(self, sample: TaskSample, tasks: np.ndarray) -> None:
        self.tasks, self._sample = tasks, sample
        self.size, self.count, self.missing = sample.size[tasks], sample.count[tasks], sample.missing[tasks]
        self.made = self.count + self.missing
        self.included = np.minimum(self.size * sample.chance[tasks], 1)
        self.weight = self.size / self.included
        # The halts' noise is in the residuals already, except for the part that even a full pass would have.
        on_halts = self.size / (self.made * self.included)
        self._halt_variance = float(on_halts @ sample.halt_variance[tasks])
        self.expected_halt_variance = float((self.weight / self.made) ** 2 @ sample.expected_halt_variance[tasks])

    def correction(self, filling: float | np.ndarray) -> tuple[float, float]:
        """The weighted sum of residuals and its variance, with `filling` as the reward of each ungraded run."""
        sample, tasks = self._sample, self.tasks
        residual = (sample.value_sum[tasks] + self.missing * filling) / self.made - sample.prediction.left_out[tasks]
        repeated = sample.scatter[tasks] / np.maximum(self.count - 1, 1)
        luck = np.where(self.count > 1, repeated, sample.safe_luck_share * residual**2)
        between = (1 - self.included) * (self.weight * residual) ** 2
        within = self.weight * (self.size / self.made - 1) * luck
        return float(self.weight @ residual), float(between.sum() + within.sum()) + self._halt_variance


def _sharpen(
    sample: TaskSample, inside: np.ndarray, part: _Drawn, unbiased: float, trust: float, variance: float
) -> tuple[float, float, float]:
    """The model's own total, moved towards the unbiased one as far as the gap between them is more than noise.

    Also that gap in standard errors, and the share of `variance` that the interval's centre is rid of.
    """
    fitted, count, alike = sample.prediction.fitted, sample.count, 1 - sample.luck_share
    own_weight = count * alike / (1 + np.maximum(count - 1, 0) * alike)
    rest = sample.size - count
    by_model = float((sample.likely_sum + rest * (fitted + own_weight * (sample.mean - fitted))) @ inside)
    tasks, seen = part.tasks, np.maximum(part.count, 1)
    excess = part.weight - part.count - (rest * own_weight)[tasks] - sample.prediction.influence[tasks] * inside.all()
    noise = excess**2 @ (sample.variance[tasks] * (alike + (1 - alike) / seen)) + part.expected_halt_variance + 1e-9
    disagreement = float((unbiased - by_model) / np.sqrt(noise))
    halt_bias = (_HALT_BIAS * float(sample.halted @ inside)) ** 2
    kept = trust * expit((_DOUBTED_AT**2 - disagreement**2) / 2) * noise / (noise + halt_bias)
    removed = min(noise / max(variance, 1e-9), _MOST_NOISE) * (1 - (1 - _LEAN * kept) ** 2)
    return float(unbiased - kept * (unbiased - by_model)), disagreement, float(removed)
