"""Any text is safe. A pattern that backtracked badly would take minutes to hours here, and not go unnoticed."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from earlycall.features import Corpus
from earlycall.trajectories.types import Prefix, Step, ToolCall
from tests.features.steps import PATCH, PATH, REFERENCE, call, edit, shell

UNITS = [
    *"a1~ '\"\\(/\n_\0\ud800",
    *("a.", "test", "```\n", '"""', "<<a ", "Error:", "1 passed ", " # '", "a=b(", "s/a/", "/tests", "bash -c "),
]
FRAGMENTS = [
    *UNITS,
    *("sed -i ", "cat > ", "git ", "diff ", "checkout ", "python ", "-c ", "cp ", "cd ", "<<EOF\n", "\nEOF\n", " | "),
    *("12,14c", "5d", "3r ", "s/", " && ", "*** Begin Patch\n", "*** Update File: ", "@@\n", "+", "-", PATH, PATCH),
]
KEYS = [
    "command",
    "commands",
    "path",
    "old_str",
    "new_str",
    "edits",
    "changes",
    "input",
    "insert_line",
    "output",
    "text",
]

texts = st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4),
    max_leaves=6,
)
payloads = texts | values.map(json.dumps)
calls = st.builds(ToolCall, st.sampled_from(["bash", "edit", "write", "read", "python", "x"]), payloads)
steps = st.builds(Step, texts, st.lists(calls, max_size=2).map(tuple), st.lists(payloads, max_size=2).map(tuple))


def assert_safe(layer, prompt, run, reference=REFERENCE):
    corpus = Corpus.build([Prefix("t", prompt, tuple(run))], {"t": reference})
    assert np.isfinite(layer.matrix(corpus, [0])).all()
    assert len(corpus.view(0, len(run)).encode()) <= 4 * 4_100


@settings(max_examples=150)
@given(texts, st.lists(steps, max_size=4))
def test_any_step(layer, prompt, run):
    assert_safe(layer, prompt, run)


@pytest.mark.slow
@pytest.mark.parametrize("unit", UNITS, ids=ascii)
def test_a_megabyte_line_anywhere(layer, unit):
    line = unit * (1_000_000 // len(unit))
    script = f"open('{PATH}').read(); open('{PATH}', 'w').write(x)\na = b{line[:190_000]}x"
    run = [
        Step(line, (), (line,)),
        Step(calls=(ToolCall(line, line),), feedback=(line,)),
        shell(line, line),
        shell("pytest", line),
        shell(f"sed -i '{line[:190_000]}' {PATH}"),
        shell(f"sed -i 's/{line[:90_000]}/{line[:90_000]}/' {PATH}"),
        shell(f"git diff '{line[:190_000]}\n'"),
        shell("git diff", f"{PATCH}+{line}"),
        call("python", {"code": script}),
        edit(line, line + "x"),
        edit("a", "b", line),
        call("edit", {"path": PATH}),
        shell(f"cat {PATH}", line),
    ]
    assert_safe(layer, line, run, replace(REFERENCE, patch=f"{PATCH}+{line}", fail_to_pass=(line,), test_patch=line))
