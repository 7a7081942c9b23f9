import json
import shlex

import pytest

from earlycall.features.actions import classify_step, is_edit, is_test
from earlycall.features.reading import read_step
from earlycall.features.stalls import Loops
from earlycall.trajectories.types import Step, ToolCall
from tests.features.steps import call, edit, shell

NESTED = "/bin/bash -lc " + shlex.quote("bash -lc " + shlex.quote("sed -n '1,9p' a.py"))


@pytest.mark.parametrize(
    ("command", "kinds"),
    [
        ("sed -n '1,40p' a.py", "view"),
        ("nl -ba a.py | sed -n '1,40p'", "view"),
        (NESTED, "view"),
        ("cd src && grep -rn 'a > b; rm x' . | head", "search"),
        ("find . -name '*.py' | xargs grep -l pytest", "search"),
        ("sed -i 's/a/b/' a.py", "replace"),
        ("sed -E -i.bak -e 's/a/b/' a.py", "replace"),
        ("perl -pi -e 's/a/b/' a.py", "replace"),
        ("sed -i '3i import os' a.py", "insert"),
        ("cat > a.py <<'EOF'\nrm -rf x\npytest\nEOF", "create"),
        ("cat <<EOF > a.py\nx = 1\nEOF\npython3 a.py", "create run_python"),
        ("cat <<-EOF | sudo tee -a a.conf\n\tx\n\tEOF", "insert"),
        ("echo x >> a.txt", "insert"),
        ("echo hello > /dev/null", "shell"),
        ("python a.py > out.log 2>&1", "run_python"),
        ("python -m pytest -q 2>&1 | tail -5", "test"),
        ("PYTHONPATH=. timeout 60 uv run python tests/runtests.py admin", "test"),
        ("conda run -n env pytest", "test"),
        ("cargo test --all", "test"),
        ("./run_tests.sh", "test"),
        ("test -f a.py && echo yes", "shell"),
        ("pip install pytest", "shell"),
        ("git -C repo status", "git"),
        ("git checkout -- a.py", "undo"),
        ("git checkout -b fix", "git"),
        ("rm -f a.py", "remove"),
        ("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT && git diff --cached", "git submit"),
        ("str_replace_editor view /a.py", "view"),
        ("sleep 30", "wait"),
        ("", "wait"),
    ],
)
def test_shell_commands(command, kinds):
    assert classify_step(shell(command)) == set(kinds.split())


@pytest.mark.parametrize(
    ("name", "arguments", "kind"),
    [
        ("Read", {"file_path": "a.py"}, "view"),
        ("any_editor", {"command": "view", "path": "a.py"}, "view"),
        ("any_editor", {"command": "create", "path": "a.py", "file_text": "x"}, "create"),
        ("any_editor", {"command": "str_replace", "path": "a.py", "old_str": "x", "new_str": "y"}, "replace"),
        ("any_editor", {"command": "insert", "path": "a.py", "insert_line": 3, "new_str": "y"}, "insert"),
        ("any_editor", {"command": "undo_edit", "path": "a.py"}, "undo"),
        ("modify", {"filePath": "a.py", "oldString": "x", "newString": "y"}, "replace"),
        ("multi_edit", {"path": "a.py", "edits": [{"oldText": "x", "newText": "y"}]}, "replace"),
        ("file_change", {"changes": [{"path": "a.py", "kind": "update"}]}, "replace"),
        ("shell", {"command": ["bash", "-lc", "pytest -q"]}, "test"),
        ("terminal", {"commands": [{"keystrokes": "ls\n"}]}, "search"),
        ("write", {"keystrokes": '[write] {"file_path":"a.py","content":"cut sho'}, "create"),
        ("local-python-execute", {"code": "print(1)"}, "run_python"),
        ("videos_getVideo", {"id": "1"}, "view"),
        ("TodoWrite", {"todos": []}, "plan"),
        ("process", {"action": "poll"}, "wait"),
        ("mark_task_complete", {}, "submit"),
        ("school_submit_quiz", {"answers": [1]}, "tool"),
        ("logging_write_log", {"message": "x"}, "tool"),
    ],
)
def test_tools(name, arguments, kind):
    assert classify_step(call(name, arguments)) == {kind}


@pytest.mark.parametrize(
    ("thought", "feedback", "kinds"),
    [
        ("Fix it.\n```bash\nsed -i 's/a/b/' a.py\n```", ("ok",), {"replace"}),
        ("Fix it.\n```bash\nsed -i 's/a/b/' a.py\n```", (), {"replace"}),
        ("It has\n```python\nx = 1\n```\nso look:\n```\ncat a.py\n```", ("x = 1",), {"view"}),
        ("<function=run_bash>\n<parameter=command>pytest</parameter>\n</function>", ("ok",), {"test"}),
        ("Done. You can run\n```bash\npytest\n```\nto check.", (), set()),
        ("```bash\nls\n```\n```bash\nls\n```", ("Please give EXACTLY ONE action.",), set()),
    ],
)
def test_actions_written_as_text(thought, feedback, kinds):
    assert classify_step(Step(thought, (), feedback)) == kinds


def test_arguments_need_not_be_json():
    patch = "*** Begin Patch\n*** Update File: a.py\n@@\n-x\n+y\n*** End Patch"
    assert is_edit(Step(calls=(ToolCall("apply_patch", patch),)))
    assert is_test(Step(calls=(ToolCall("bash", "pytest -q"),)))
    assert classify_step(Step(calls=(ToolCall("", json.dumps([1, None])),))) == {"tool"}


def repeat_counts(steps):
    loops = Loops()
    return [loops.add(read_step(step)) for step in steps]


def test_a_loop_needs_the_same_action_and_the_same_feedback():
    steps = [shell("pytest", "1 failed in 0.31s"), edit("a", "b"), shell("pytest", "1 failed in 0.52s")]
    assert repeat_counts([*steps, shell("pytest", "1 passed in 0.3s"), steps[0]]) == [1, 1, 2, 1, 3]


def test_polling_is_not_a_loop():
    polls = [shell("sleep 20; tail build.log", "building"), call("bash", {"keystrokes": ""}, "building")]
    assert repeat_counts(polls * 3) == [1] * 6
