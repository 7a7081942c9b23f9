from pathlib import Path

import polars as pl
import pytest

from earlycall.errors import InputError, StoredFormatError
from earlycall.experiments.sweep.held_out import SweepSplit, agent_names
from earlycall.registry.records import read_record

STORED = Path(__file__).parents[1] / "stored" / "held-out-v1" / "held_out.json"
TASKS = [3, 5, 9, 14, 15, 18, 25, 26, 31, 32, 33, 39, 41, 42, 44, 48, 51, 52, 53, 59]


def with_agents(dataset, names):
    one = dataset.only_agent("simulated-0")
    return type(dataset)(**{**vars(one), "runs": pl.concat(one.runs.with_columns(agent=pl.lit(n)) for n in names)})


def test_a_third_of_the_agents_is_held_out_and_one_more_agent_hardly_changes_it(dataset):
    names = [f"agent-{number}" for number in range(13)]
    before, after = (SweepSplit.choose(with_agents(dataset, some), None, (), 0) for some in (names[:12], names))
    assert len(before.agents) == 4
    assert len(set(before.agents) - set(after.agents)) <= 1
    assert SweepSplit.choose(with_agents(dataset, names[11::-1]), None, (), 0) == before
    assert SweepSplit.choose(with_agents(dataset, names[:12]), None, (), 1).agents != before.agents


@pytest.mark.parametrize(("protocol", "column"), [("new-agent", "agent"), ("new-task", "task_id")])
def test_the_two_sides_share_nothing_and_lose_nothing(dataset, protocol, column):
    split = SweepSplit.choose(dataset, protocol, (), 0).split(dataset)
    assert set(split.train.results[column]).isdisjoint(split.test.results[column])
    assert sorted([*split.train.runs["row"], *split.test.runs["row"]]) == dataset.runs["row"].to_list()


def test_a_lone_agent_is_split_by_task_unless_told_otherwise(dataset):
    lone = dataset.only_agent("simulated-0")
    assert SweepSplit.choose(lone, None, (), 0).protocol == "new-task"
    with pytest.raises(InputError, match="two agents"):
        SweepSplit.choose(lone, "new-agent", (), 0).split(lone)


@pytest.mark.parametrize(
    ("agents", "cause"), [(["nobody"], "the agents are"), ([f"simulated-{n}" for n in range(4)], "nothing to learn")]
)
def test_an_impossible_choice_is_refused(dataset, agents, cause):
    with pytest.raises(InputError, match=cause):
        SweepSplit.choose(dataset, None, agents, 0).split(dataset)


def test_commas_separate_agents_unless_they_are_in_a_name(dataset):
    assert agent_names(with_agents(dataset, ["a", "b", "c, d"]), ["a, b,", "c, d", "a"]) == ("a", "b", "c, d")


def test_the_stored_record_gives_the_same_split(dataset):
    test = read_record(SweepSplit, STORED.read_text(), "it").split(dataset).test.runs
    assert set(test["agent"]) == {"simulated-1"}
    assert sorted(int(task.rpartition("-")[2]) for task in test["task_id"]) == TASKS


@pytest.mark.parametrize(("text", "cause"), [('{"format": 2}', "upgrade"), ("[", "damaged"), ("[]", "damaged")])
def test_a_newer_or_damaged_record_is_refused(text, cause):
    with pytest.raises(StoredFormatError, match=cause):
        read_record(SweepSplit, text, "it")
