import runpy
import sys
from pathlib import Path

import pytest

from earlycall.experience import (
    EET,
    AgentConfidence,
    Candidate,
    ExperienceBase,
    MilestoneStop,
    Ranking,
    Retriever,
    Thresholds,
    select_patch,
)
from earlycall.stopping.decision import Action
from earlycall.trajectories.types import Step
from tests.experience.builders import EDIT, READ, TEST, Scripted, diff, record, shell

PATCHES = [diff(f"return {name}") for name in ("first", "second", "third", "fourth")]


def test_the_milestone_stop_scores_only_edits_and_tests_that_have_a_patch():
    patches = iter(["", "one", "two", "three"])
    stop = MilestoneStop("t", "issue", Scripted(90, None, 90.5), lambda: next(patches))
    decisions = [stop.after_step(step) for step in (READ, TEST, EDIT, READ, shell("cat > a.py <<E\nx = 1\nE"), TEST)]
    assert [decision.action for decision in decisions] == [Action.CONTINUE] * 5 + [Action.SUBMIT]
    assert [step for step, _ in stop.scores] == [3, 5, 6]
    assert (stop.patch, stop.spend.calls, decisions[-1].predicted) == ("three", 3, None)


def test_the_agents_score_counts_only_when_asked_for_and_never_from_tool_output():
    stop = MilestoneStop("t", "issue", AgentConfidence(), lambda: "patch")
    assert stop.after_reply("CONFIDENCE: 99").action is Action.CONTINUE
    assert stop.after_step(shell("pytest", "CONFIDENCE: 99", "CONFIDENCE: 99")).action is Action.CONTINUE
    assert stop.request
    assert stop.after_reply("No idea.").error
    stop.after_step(TEST)
    assert stop.after_reply("CONFIDENCE: 99").action is Action.SUBMIT
    assert stop.spend.calls == 0


def select(scores, patches=PATCHES, thresholds=None, **options):
    supply = (Candidate(patch, (EDIT,)) for patch in patches)
    eet = EET(Scripted(*scores), thresholds or Thresholds())
    return select_patch(eet, "t", "issue", lambda brief: next(supply, None), **{"cap": 4} | options)


@pytest.mark.parametrize(
    ("scores", "ending", "chosen"),
    [
        ((50, 91), "good enough", 1),
        ((70, 39), "hopeless", 0),
        ((40, 90, 60, 50), "cap", 1),
        ((None, None, None, None), "cap", 0),
        ((None, 95), "good enough", 1),
    ],
)
def test_selection_stops_above_below_or_at_the_cap(scores, ending, chosen):
    selection = select(scores)
    assert (selection.ending, len(selection.candidates), selection.patch) == (ending, len(scores), PATCHES[chosen])
    assert (selection.receipt.stopped, selection.receipt.spend.calls) == (ending != "cap", 2 * len(scores))


def test_empty_patches_are_never_scored_or_chosen():
    selection = select([45], ["", PATCHES[0], " \n"])
    assert (selection.ending, selection.patch) == ("exhausted", PATCHES[0])
    assert select([], ["", ""], cap=2).chosen is None


def test_agreement_ends_the_search_only_when_candidates_agree():
    thresholds = Thresholds(agreement=2)
    assert len(select([60] * 4, [PATCHES[0]] * 4, thresholds).candidates) == 2
    assert len(select([60] * 4, PATCHES, thresholds).candidates) == 4
    assert len(select([100] * 4, [PATCHES[0]] * 4, thresholds.without_stops()).candidates) == 4


def test_the_choice_follows_the_ranking_or_the_callers_selector():
    patches = [PATCHES[0], PATCHES[1], PATCHES[2], PATCHES[1]]
    assert select([60] * 4, patches).patch == PATCHES[1]
    assert select([70, 60, 60, 60], patches).patch == PATCHES[0]
    assert select([70, 60, 60, 60], patches, Thresholds(ranking=Ranking(edit_agreement=9))).patch == PATCHES[1]
    assert select([70, 60, 60, 60], patches, selector=lambda made: made[2]).patch == PATCHES[2]


def test_the_generator_is_given_the_experience_and_the_request_for_a_score():
    eet = EET(AgentConfidence(), retriever=Retriever(ExperienceBase([record("old", "parser crashes on tabs")])))
    briefs = []

    def generate(brief):
        briefs.append(brief)
        return Candidate(PATCHES[0], (Step("CONFIDENCE: 99"),))

    receipt = select_patch(eet, "new", "parser crashes", generate, cap=3).receipt
    assert "Swapped the sign." in briefs[0].guidance and "CONFIDENCE:" in briefs[0].guidance
    assert (len(briefs), receipt.experience, receipt.spend.input_tokens) == (1, "old", None)


@pytest.mark.parametrize(
    ("name", "shown"),
    [("eet_pipeline", ("Made 2 of 4", "if values else 0")), ("eet_generate_select", ("Made 3 of 6", "max(len"))],
)
def test_the_examples_run(name, shown, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert all(text in output for text in shown)
