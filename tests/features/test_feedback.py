import json

import pytest

from earlycall.features.reading import read_step
from earlycall.trajectories.types import Step
from tests.features.steps import edit, features, shell

TRACEBACK = "Traceback (most recent call last):\n  File \"a.py\", line 1\nKeyError: 'x'\n"


def answer(step):
    return read_step(step).feedback[0]


@pytest.mark.parametrize(
    "text",
    [
        "<returncode>2</returncode>\n<output>\nno\n</output>",
        "Exit code 2\nno",
        "(exit code 2) no",
        "Chunk ID: 1a\nWall time: 0.1 seconds\nProcess exited with code 2\nOriginal token count: 1\nOutput:\nno",
        "no\n" * 99 + "[Command finished with exit code 2]",
        "no\n" * 99 + "Return code: 2\nExecution time: 0.493 seconds\nTimeout limit: 30 seconds",
        json.dumps({"returncode": 2, "output": "no"}),
        json.dumps({"stdout": "no", "stderr": "", "exitCode": 2}),
        json.dumps({"output": "no", "metadata": {"exit_code": 2}}),
        json.dumps([{"type": "text", "text": "no\n" * 99}, {"type": "text", "text": "Done with return code: 2"}]),
        '{"stdout":"no","exitCode":2,"command":"cut sho',
    ],
)
def test_exit_codes(text):
    assert answer(shell("make", text)).exit_code == 2


@pytest.mark.parametrize(
    ("text", "passed", "failed"),
    [
        ("=== 2 failed, 7 passed, 1 error in 0.2s ===", 7, 3),
        ("\x1b[31m\x1b[1m1 failed\x1b[0m, \x1b[32m36 passed\x1b[0m", 36, 1),
        ("test result: ok. 4 passed; 0 failed; 0 ignored", 4, 0),
        ("Ran 9 tests in 0.1s\n\nOK (skipped=1, expected failures=2)", 9, 0),
        ("Ran 9 tests in 0.1s\n\nFAILED (failures=2, errors=1, expected failures=4)", 6, 3),
        ("tests finished: 5 passed, 1 exceptions, in 0.6 seconds", 5, 1),
        ("Tests run: 5, Failures: 1, Errors: 1", 3, 2),
        ("--- FAIL: TestCart (0.00s)", 0, 1),
        (json.dumps({"output": "a\nRan 2 tests in 0.1s\n\nOK\n"}), 2, 0),
        ("The login failed as expected.", 0, 0),
    ],
)
def test_test_results(text, passed, failed):
    feedback = answer(shell("pytest", text))
    assert (feedback.tests_passed, feedback.tests_failed, feedback.is_error) == (passed, failed, failed > 0)


def test_only_program_output_raises_error_flags():
    assert answer(shell("python a.py", TRACEBACK)).errors == {"value"}
    assert not answer(shell("cat notes.txt", f"Seen once:\n{TRACEBACK}2 failed")).is_error
    assert not answer(shell("python show.py", "try:\n    f()\nexcept ValueError:\n    raise TypeError")).is_error
    assert not answer(shell("tail -1 a.py", "assert done.returncode == 1")).is_error
    assert not answer(shell("grep x a.py", "Exit code: 1\n")).is_error
    assert answer(shell("cat a.py", "cat: a.py: No such file or directory")).errors == {"missing"}


@pytest.mark.parametrize(
    "text", ["ERROR:\nNo replacement was performed", "<tool_use_error>Bad", "Could not find the text", "Exit code: 1"]
)
def test_rejected_edits(text):
    assert answer(edit("a", "b", feedback=text)).rejected


def test_an_edit_stands_when_it_quotes_an_error_or_the_test_after_it_fails():
    assert not answer(edit("a", "b", feedback="Edited:\n1 raise Error('text not found')")).rejected
    assert not answer(shell("sed -i s/a/b/ a.py && pytest", "Exit code: 1\n1 failed")).rejected


def test_each_call_is_read_with_its_own_feedback():
    step = Step(calls=shell("cat a.log").calls + shell("pytest").calls, feedback=(f"log\n{TRACEBACK}", "3 passed"))
    values = features(step)
    assert (values["last_test_pass"], values["last_error"], values["last_calls"]) == (1, 0, 2)


def test_running_counts():
    steps = [shell("grep x ."), shell("cat a.py"), shell("cat a.py"), shell("pytest", "3 failed"), edit("a", "b")]
    values = features(*steps, shell("pytest", "1 failed"), shell("ls"))
    expected = {
        "steps": 7,
        "first_edit": 5,
        "since_edit": 2,
        "since_test": 1,
        "first_submit": 0,
        "longest_read_streak": 3,
        "longest_without_edit": 4,
        "repeated_views": 1,
        "loops": 1,
        "errors": 2,
        "errors_after_edit": 1,
        "failures_improved": 1,
        "failed_after_source_edit": 1,
        "last_search": 1,
        "last_test": 0,
    }
    assert {name: values[name] for name in expected} == expected
