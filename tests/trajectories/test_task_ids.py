import pytest

from earlycall.trajectories.task_ids import KnownTasks, match_tasks, one_spelling, unknown_tasks_warning


@pytest.mark.parametrize(
    ("task_id", "known", "found"),
    [
        ("terminal-bench/a", ["a", "b"], "a"),
        ("a", ["terminal-bench/a"], "terminal-bench/a"),
        ("terminal-bench/a", ["a", "terminal-bench/a"], "terminal-bench/a"),
        ("github/a", ["filesystem/a"], None),
        ("a", ["filesystem/a", "github/a"], None),
        ("github/a", ["a", "filesystem/a"], None),
        ("x/y/a", ["a", "y/a"], None),
        ("c", ["a"], None),
    ],
)
def test_an_organisation_is_optional_where_that_is_unambiguous(task_id, known, found):
    assert KnownTasks(known).find(task_id) == found


def test_two_tasks_of_one_evaluation_never_become_one():
    assert match_tasks(["filesystem/a", "github/a", "org/b"], ["a", "b"]) == {"org/b": "b"}
    ids = ["filesystem/a", "github/a", "a", "org/b", "b", "org/c"]
    assert one_spelling(ids) == {task_id: task_id for task_id in ids} | {"org/b": "b"}


def test_an_accent_is_one_letter_however_it_is_stored():
    joined, apart = "caf\u00e9", "cafe\u0301"
    assert match_tasks([joined, "cafe"], [apart]) == {joined: apart}
    assert match_tasks([f"org/{apart}"], [joined]) == {f"org/{apart}": joined}
    assert one_spelling([apart, joined]) == {apart: apart, joined: apart}


def test_many_unknown_tasks_are_warned_of():
    assert unknown_tasks_warning([f"org/{name}" for name in "abcdez"], set("abcde")) is None
    assert unknown_tasks_warning(["x"], set()) is None
    assert unknown_tasks_warning(["a", "x", "y"], set("abc")).startswith("2 of the 3 tasks are unknown to history")
