import numpy as np
import pytest

from earlycall.ledger.entry import Entry, Status
from earlycall.reports.savings import estimate_saved, spent
from earlycall.stopping.decision import Decision
from earlycall.trajectories.types import Usage


def finished(steps, length=1.0, **fields):
    last = Decision(evidence={"length": length})
    return Entry(task_id="t", status=Status.FINISHED, steps=steps, resolved=True, last=last, **fields)


def halted(step=0, length=1.0, **evidence):
    call = Decision(action="halt", predicted=True, p_success=1, step=step, evidence={"length": length, **evidence})
    return Entry(task_id="h", status=Status.HALTED, steps=step, call=call)


def saved(halts, others):
    return estimate_saved(halts, [*halts, *others])


def test_savings_follow_this_agents_runs_and_not_the_lengths_of_earlier_agents():
    found = saved([halted(remaining_steps=60)] * 10, [finished(20, cost_usd=0.5)] * 30)
    assert (found.estimate.steps, found.estimate.cost_usd) == pytest.approx((200, 5))
    assert found.low.steps < 200 < found.high.steps < 500


def test_with_no_finished_run_savings_are_unknown():
    assert saved([halted(remaining_steps=60)] * 10, []).estimate.steps is None


def test_short_tasks_that_were_skipped_are_not_priced_as_the_long_ones_that_ran():
    rng, held, ratios = np.random.default_rng(0), [], []
    for _ in range(20):
        lengths = np.sort(rng.lognormal(0, 0.5, 100))
        costs = lengths * rng.gamma(3, 1 / 3, 100)
        ran = [finished(5, length, cost_usd=cost) for length, cost in zip(lengths[60:], costs[60:], strict=True)]
        found, true = saved([halted(0, length) for length in lengths[:60]], ran), costs[:60].sum()
        held.append(found.low.cost_usd <= true <= found.high.cost_usd)
        ratios.append(found.estimate.cost_usd / true)
    assert sum(held) >= 19 and np.mean(ratios) == pytest.approx(1, abs=0.1)


def test_dollars_follow_the_tasks_usual_cost_where_history_has_one():
    found = saved([halted(relative_cost=0.25)], [finished(20, cost_usd=2)] * 30).estimate
    assert (found.steps, found.cost_usd) == pytest.approx((20, 0.5))


def test_a_run_halted_late_is_priced_from_the_runs_that_got_as_far():
    found = saved([halted(10)], [finished(4)] * 20 + [finished(30)] * 20)
    assert found.estimate.steps == pytest.approx(20)
    assert saved([halted(50)], [finished(30)]).estimate.steps == 1


def test_dollars_spent_include_totals_from_the_harness_and_failed_attempts():
    entries = [finished(1, usage=[Usage(cost_usd=1)], earlier_usd=2), finished(3, cost_usd=4)]
    assert (spent(entries).steps, spent(entries).cost_usd) == (4, 7)


def test_a_cost_that_grows_with_the_square_of_length_is_not_understated():
    found = saved([halted(0, 2.0)] * 10, [finished(steps, cost_usd=steps**2 / 100) for steps in (5, 10, 20) * 20])
    assert found.estimate.cost_usd / 10 / np.mean([0.25, 1, 4]) == pytest.approx(4, rel=0.1)


def test_the_interval_holds_when_a_few_runs_cost_more_than_the_rest():
    rng, held = np.random.default_rng(0), 0
    for _ in range(200):
        steps = np.ceil(rng.lognormal(2.5, 0.9, 100))
        costs = steps**2 / 1000
        ran = [finished(int(count), cost_usd=cost) for count, cost in zip(steps[:15], costs[:15], strict=True)]
        found = saved([halted()] * 85, ran)
        held += found.low.cost_usd <= costs[15:].sum() <= found.high.cost_usd
    assert held >= 190
