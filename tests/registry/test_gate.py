import numpy as np
import pytest
from pydantic import ValidationError
from scipy.stats import binomtest

from earlycall.registry.gate import Figures, Limits, chance_distortion, decide

LIMITS = Limits(accuracy=0.95, max_distortion=1.0, max_overhead_ms=1.0)


def figures(**changes):
    sound = {"halts": 200, "errors": 6, "steps_saved": 0.3, "distortion": 0.5, "overhead_ms": 0.2}
    return Figures(**{**sound, **changes})


@pytest.mark.parametrize(
    ("challenger", "wins", "words"),
    [
        (figures(), True, "saves 30.0% of steps, with accuracy of 97.0% over 200 halts"),
        (figures(errors=14), True, "below the limit of 95.0%, but within sampling error"),
        (figures(halts=2000, errors=140), False, "93.0% over 2,000 halts is below 95.0% beyond sampling error"),
        (figures(halts=3, errors=3), False, "accuracy of 0.0%"),
        (figures(distortion=1.6, distortion_noise=0.8), True, "above the limit of 1.00, but within sampling error"),
        (figures(distortion=1.9, distortion_noise=0.8), False, "distortion of 1.90 points"),
        (figures(overhead_ms=1.5), False, "a decision takes 1.50 ms"),
        (figures(halts=0, errors=0, steps_saved=0, distortion=0), True, "halted no held-out run"),
    ],
)
def test_the_first_version_must_only_meet_the_limits(challenger, wins, words):
    won, reason = decide(LIMITS, challenger, None)
    assert won == wins and words in reason


@pytest.mark.parametrize(
    ("challenger", "champion", "wins", "words"),
    [
        (figures(steps_saved=0.31), figures(), True, "31.00% against 30.00%"),
        (figures(), figures(), False, "saves no more steps"),
        (figures(steps_saved=0.9, errors=60), figures(), False, "It misses the limits"),
        (figures(steps_saved=0.1), figures(errors=60), True, "the champion misses the limits"),
        (figures(errors=50), figures(errors=60), False, "It misses the limits"),
    ],
)
def test_a_later_version_must_also_beat_the_champion(challenger, champion, wins, words):
    won, reason = decide(LIMITS, challenger, champion)
    assert won == wins and words in reason


@pytest.mark.parametrize(("halts", "errors"), [(10, 0), (10, 10), (40, 5), (500, 31)])
def test_the_interval_is_the_exact_binomial_one(halts, errors):
    expected = binomtest(halts - errors, halts).proportion_ci().high
    assert figures(halts=halts, errors=errors).best_accuracy == pytest.approx(expected)


@pytest.mark.parametrize("agents", [1, 6])
def test_chance_rarely_passes_the_noise_level(agents):
    rng = np.random.default_rng(0)
    _, too_high, too_low = rng.multinomial(200, [0.95, 0.025, 0.025], (20_000, agents)).T
    distortions = 100 * np.abs(too_high - too_low).mean(axis=0) / 400
    assert 0.01 < (distortions > chance_distortion([(200, 400)] * agents, 0.95)).mean() < 0.06
    assert chance_distortion([], 0.95) == 0


@pytest.mark.parametrize("changes", [{"errors": 201}, {"distortion": float("nan")}, {"steps_saved": 30}])
def test_impossible_figures_are_refused(changes):
    with pytest.raises(ValidationError):
        figures(**changes)
