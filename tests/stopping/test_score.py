import pytest
from hypothesis import given
from hypothesis import strategies as st

from earlycall.errors import InputError
from earlycall.reports.halted_score import RunRecord, compare_scores, estimate_score
from earlycall.stopping.decision import is_audited
from earlycall.stopping.rule import FAILURE, NEVER, NO_CALL, SUCCESS, call, for_run


def graded(count, resolved, name="g"):
    return [RunRecord(f"{name}{number}", number < resolved) for number in range(count)]


def halted(count, chance=0.9):
    return [RunRecord(f"h{number}", None, True, False, True, chance, audit_rate=0.1) for number in range(count)]


def audits(count, wrong):
    return [RunRecord(f"a{n}", n >= wrong, False, True, True, 0.9, audit_rate=0.1) for n in range(count)]


def test_with_every_run_graded_the_score_is_exact():
    score = estimate_score(graded(10, 7))
    assert (score.estimate, score.low, score.high, score.plain) == pytest.approx((0.7,) * 4)
    assert not score.warnings


def test_a_halt_counts_as_its_probability():
    score = estimate_score(graded(50, 25) + halted(50))
    assert (score.estimate, score.plain) == pytest.approx((0.70, 0.75))
    assert score.low < 0.67 and 0.72 < score.high <= 0.75
    assert "audited" in score.warnings[0]


def test_the_harness_grade_of_a_halted_run_is_ignored():
    failed = [RunRecord(r.task_id, False, True, False, True, 0.9, audit_rate=0.1) for r in halted(20)]
    assert estimate_score(failed) == estimate_score(halted(20))


def test_failed_audits_correct_the_score_and_widen_the_interval():
    calm, alarmed = (estimate_score(halted(180) + audits(20, wrong)) for wrong in (2, 14))
    assert calm.estimate == pytest.approx(0.9, abs=0.01) and not calm.warnings
    assert alarmed.low < 0.3 < alarmed.high and alarmed.estimate < 0.4
    assert alarmed.doubly_robust == pytest.approx(0.3)
    assert alarmed.high - alarmed.low > 2 * (calm.high - calm.low)
    assert "14 of 20" in alarmed.warnings[0]


def test_ungraded_runs_widen_the_interval():
    score = estimate_score(graded(50, 25) + [RunRecord(f"p{number}") for number in range(50)])
    assert score.pending == 50 and score.high - score.low > 0.35


def test_rollouts_of_one_task_are_not_independent():
    same_task = [RunRecord("t", None, True, False, True, 0.9) for _ in range(50)]
    assert estimate_score(same_task).standard_error > 2 * estimate_score(halted(50)).standard_error


def test_comparison_tells_a_real_gap_from_luck():
    clear, unclear = (compare_scores(graded(100, 60), graded(100, other)) for other in (40, 59))
    assert clear.estimate == pytest.approx(0.2) and 0.1 < clear.low < 0.2 < clear.high
    assert unclear.low <= 0 < unclear.high
    with pytest.raises(InputError, match="share"):
        compare_scores(graded(5, 2), graded(5, 2, name="other"))


@given(st.integers(0, 20), st.integers(0, 20), st.integers(1, 20), st.floats(0, 1), st.integers(0, 4))
def test_the_interval_stays_within_what_is_possible(passed, failed, halts, chance, wrong):
    records = graded(passed + failed, passed) + halted(halts, chance) + audits(4, wrong)
    score, known = estimate_score(records), passed + 4 - wrong
    assert known / len(records) - 1e-6 <= score.low <= score.estimate <= score.high
    assert score.high <= (known + halts) / len(records) + 1e-6


def test_the_larger_margin_wins():
    assert call(0.96, 0.99, 0.95, 0.95) == FAILURE
    assert call(0.96, 0.99, 0.90, 0.98) == SUCCESS
    assert call(0.95, 0.0, 0.95, 0.95) == SUCCESS
    assert call(0.94, 0.94, 0.95, 0.95) == NO_CALL


def test_long_tasks_may_take_more_risk_and_strange_agents_less():
    assert [for_run(0.9, 0.95, length, 0.0) for length in (0.0, 1.0, 2.0)] == pytest.approx([0.95, 0.9, 0.85])
    assert for_run(0.9, 0.95, 1.0, 1.0) == pytest.approx(0.95)
    assert for_run(NEVER, 0.95, 5.0, 1.0) > 1


def test_audit_draws_follow_the_rate():
    assert sum(is_audited(0, f"task-{number}", "0", 0.1) for number in range(5000)) == pytest.approx(500, abs=60)
