"""The update of an agent's ability by a grade, against the exact posterior on a grid."""

import numpy as np
import pytest
from scipy.special import expit, logit

from earlycall.history import ability
from earlycall.history.ability import NO_TASK, TYPICAL, UNLIKE, expected_logit, learn, new_belief

ABILITY_VARIANCE, EASINESS, OWN_VARIANCE = 0.8, 1.3, 0.6


def prior_grid(ability_variance, slope, slope_deviation):
    """Ability, slope and own effect at each point, with the point's weight."""
    points = np.linspace(-5, 5, 61)
    z = np.meshgrid(points, points, points, indexing="ij")
    weights = np.exp(-sum(axis**2 for axis in z) / 2)
    values = ability_variance**0.5 * z[0], slope + slope_deviation * z[1], OWN_VARIANCE**0.5 * z[2]
    return values, weights / weights.sum()


def chance_on(grid):
    (level, slope, own), weights = grid
    return weights * expit(level + slope * EASINESS + own)


TYPICAL_GRID, UNLIKE_GRID = prior_grid(ABILITY_VARIANCE, 1, 0.15), prior_grid(ABILITY_VARIANCE + 16, 0.5, 0.6)


def test_the_first_odds_average_over_both_beliefs():
    chance = 0.99 * chance_on(TYPICAL_GRID).sum() + 0.01 * chance_on(UNLIKE_GRID).sum()
    found = expected_logit(*new_belief(ABILITY_VARIANCE, 1), 0, EASINESS, OWN_VARIANCE)
    assert found == pytest.approx(logit(chance), abs=2e-3)


@pytest.mark.parametrize("resolved", [True, False])
def test_one_grade_gives_the_exact_posterior_moments(resolved):
    def evidence(grid):
        return chance_on(grid) if resolved else grid[1] - chance_on(grid)

    posterior = evidence(TYPICAL_GRID).ravel()
    values = np.array([axis.ravel() for axis in TYPICAL_GRID[0]])
    means, covariance = np.average(values, axis=1, weights=posterior), np.cov(values, aweights=posterior, ddof=0)

    agent, effects = new_belief(ABILITY_VARIANCE, 1)
    learn(agent, effects, 0, EASINESS, OWN_VARIANCE, float(resolved))

    belief = agent[TYPICAL]
    assert [belief[ability.ABILITY], belief[ability.SLOPE], effects[TYPICAL, 0, 0]] == pytest.approx(means, abs=1e-3)
    assert belief[ability.ABILITY_VARIANCE] == pytest.approx(covariance[0, 0], abs=1e-3)
    assert belief[ability.COVARIANCE] == pytest.approx(covariance[0, 1], abs=1e-4)
    assert belief[ability.SLOPE_VARIANCE] == pytest.approx(covariance[1, 1], abs=1e-5)
    assert OWN_VARIANCE - effects[TYPICAL, 0, 1] == pytest.approx(covariance[2, 2], abs=1e-3)
    unlike = 0.01 * evidence(UNLIKE_GRID).sum()
    assert agent[UNLIKE, ability.WEIGHT] == pytest.approx(unlike / (unlike + 0.99 * posterior.sum()), rel=0.05)


def test_an_untracked_task_teaches_only_about_the_agent():
    tracked, untracked = new_belief(ABILITY_VARIANCE, 1), new_belief(ABILITY_VARIANCE, 1)
    learn(*tracked, 0, EASINESS, OWN_VARIANCE, 0.0)
    learn(*untracked, NO_TASK, EASINESS, OWN_VARIANCE, 0.0)
    assert untracked[0] == pytest.approx(tracked[0])
    assert tracked[1].all()
    assert not untracked[1].any()
