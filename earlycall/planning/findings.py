"""Says what a check found: the change, the tasks that flipped, and the categories that dropped."""

import math

import numpy as np
from scipy.special import bdtrc

from earlycall.planning.baseline import PairedBaseline
from earlycall.planning.check import SequentialTest
from earlycall.planning.estimate import estimate_total
from earlycall.planning.standing import PlanStanding
from earlycall.planning.types import CategoryDrop, CheckFindings, Flip

_FLIP = 0.5 - 1e-9


def find_changes(now: PlanStanding, baseline: PairedBaseline) -> CheckFindings:
    test, sample, roster, goal = SequentialTest(now, baseline), now.sample, now.roster, now.goal
    after = np.where(sample.graded > 0, sample.reward_sum / np.maximum(sample.graded, 1), np.nan)
    moves = after - baseline.mean

    def flips(tasks: np.ndarray) -> tuple[Flip, ...]:
        return tuple(
            Flip(roster.tasks[task], roster.category_of(task), float(baseline.mean[task]), float(after[task]))
            for task in np.flatnonzero(tasks)
        )

    low, high = test.total.interval(baseline.variance)
    change, low, high = ((total - baseline.total) / baseline.runs for total in (test.total.sharp, low, high))
    return CheckFindings(
        verdict=test.verdict(),
        change=change,
        low=max(low, -1.0),
        high=min(high, 1.0),
        baseline_score=baseline.total / baseline.runs,
        margin=goal.margin or 0.0,
        false_alarm_rate=goal.false_alarm_rate,
        miss_rate=goal.miss_rate,
        luck=math.sqrt(test.luck_variance) / baseline.runs,
        broke=flips(moves <= -_FLIP),
        fixed=flips(moves >= _FLIP),
        categories=dropped_categories(now, baseline, moves),
        unpaired=tuple(roster.tasks[task] for task in np.flatnonzero(~baseline.compared)),
        notes=_notes(now, baseline, test),
    )


def dropped_categories(now: PlanStanding, baseline: PairedBaseline, moves: np.ndarray) -> tuple[CategoryDrop, ...]:
    """A sign test in each category: if nothing changed, a task is as likely to move up as down."""
    roster, found = now.roster, []
    counts = [
        np.bincount(roster.category + 1, tasks, len(roster.category_names) + 1)[1:].astype(int)
        for tasks in (moves < -1e-9, moves > 1e-9, np.isfinite(moves))
    ]
    # A category with too few moves to reach the level cannot raise a false alarm, so it is not counted (Tarone).
    level, least = now.goal.false_alarm_rate, 0.5 ** (counts[0] + counts[1])
    tested = next(n for n in range(1, len(least) + 2) if (least <= level / n).sum() <= n)
    for name, down, up, compared in zip(roster.category_names, *counts, strict=True):
        if down and (p_value := float(bdtrc(down - 1, down + up, 0.5)) * tested) <= level:
            tasks = roster.in_category(name) & (baseline.count > 0)
            size = roster.size[tasks]
            change = (estimate_total(now.sample, now.settings.trust, tasks).sharp - size @ baseline.mean[tasks]) / size.sum()
            found.append(CategoryDrop(name, float(change), int(down), int(up), int(compared), p_value))
    return tuple(sorted(found, key=lambda drop: drop.p_value))


def _notes(now: PlanStanding, baseline: PairedBaseline, test: SequentialTest) -> tuple[str, ...]:
    notes = []
    if lacking := int((~baseline.compared).sum()):
        notes.append(f"The baseline lacks {lacking:,} of the {len(baseline.compared):,} tasks. The verdict leaves them out.")
    if baseline.sampled:
        notes.append(
            f"The baseline made only a sample of its runs, so its own score has a standard error of "
            f"{100 * baseline.sampled.error:.1f} points. A fuller baseline makes checks cheaper and surer."
        )
    noise = math.sqrt(test.luck_variance + baseline.variance)
    if now.sample.count.any() and 2 * noise > test.margin:
        notes.append(
            f"Two passes of one agent can differ by {200 * noise / baseline.runs:.1f} points, which is more than the "
            "margin, so false alarms may be more frequent than asked. Add rollouts or tasks, or widen the margin."
        )
    if missing := int(now.sample.missing.sum()):
        notes.append(f"Runs with no grade: {missing:,}. The verdict must hold whichever way they went.")
    return tuple(notes)
