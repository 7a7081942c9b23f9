"""Models written by the first release, from simulated runs. Later releases must decide the same with them."""

import json
from pathlib import Path

import pytest

from earlycall.stopping.decision import Grade
from earlycall.stopping.predictor import Predictor
from earlycall.trajectories.messages import split_messages
from earlycall.trajectories.types import Prefix

STORED = Path(__file__).parents[1] / "stored" / "model-v1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.mark.parametrize("name", ["default-lightgbm", "default-mlp", "default-none", "paper-logistic"])
def test_a_stored_model_gives_the_same_decisions(name):
    predictor = Predictor.load(STORED / name)
    grades = [Grade(**grade) for grade in EXPECTED["grades"]]
    assert {case["action"] for case in EXPECTED["decisions"][name]} == {"halt", "continue"}
    for case in EXPECTED["decisions"][name]:
        prompt, steps = split_messages(EXPECTED["messages"][case["run"]])
        decision = predictor.decide(Prefix(case["task_id"], prompt, steps[: case["step"]]), grades)
        assert (decision.action, decision.predicted, decision.model) == (
            case["action"],
            case["predicted"],
            case["model"],
        )
        assert (decision.p_success, decision.p_failure) == pytest.approx(
            (case["p_success"], case["p_failure"]), abs=1e-4
        )
