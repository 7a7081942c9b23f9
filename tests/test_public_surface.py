"""What release 0.1 offered, as its own code listed it in stored/surface-v1.json, is still offered.

Only `Monitor.start` makes a `LiveRun`, so the list leaves out that constructor's arguments.
"""

import inspect
import json
import subprocess
import sys
from functools import reduce
from importlib import import_module
from pathlib import Path

import pytest
import typer

import earlycall
from earlycall.cli import build_app

RELEASED = json.loads((Path(__file__).parent / "stored" / "surface-v1.json").read_text())


def find(path):
    module, _, name = path.partition(":")
    owner, _, member = name.partition(".")
    found = getattr(import_module(module), owner)
    if member in (*getattr(found, "model_fields", ()), *getattr(found, "__dataclass_fields__", ())):
        return None
    return getattr(found, member) if member else found


def breaks(found, released):
    """`*name` was given by keyword only, and `name?` could be left out."""
    now = inspect.signature(found).parameters
    places = [name for name, each in now.items() if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    takes_any = any(each.kind == each.VAR_KEYWORD for each in now.values())
    for place, old in enumerate(released):
        if old.startswith("*") and old.strip("*?") not in now and not takes_any:
            yield f"{old} is gone"
        if not old.startswith("*") and places[place : place + 1] != [old.strip("?")]:
            yield f"{old} has moved or is gone"
    for name, each in now.items():
        required = each.default is each.empty and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        if required and name not in released and f"*{name}" not in released:
            yield f"{name} is now required"


def test_every_released_name_takes_the_arguments_that_it_took():
    problems = []
    for path, parameters in RELEASED["names"].items():
        try:
            found = find(path)
        except (ImportError, AttributeError) as error:
            problems.append(f"{path}: {error}")
        else:
            problems += [f"{path}: {each}" for each in (breaks(found, parameters.split()) if parameters else ())]
    assert problems == []


def test_a_moved_or_newly_required_argument_is_noticed():
    assert len(list(breaks(lambda a, c, b=0: None, ["a", "b?", "*d?"]))) == 3


def test_every_released_command_takes_the_flags_that_it_took():
    root, missing = typer.main.get_command(build_app()), []
    for name, flags in RELEASED["commands"].items():
        command = reduce(lambda group, word: group.commands[word], name.split(), root)
        offered = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
        missing += [f"{name} {flag}" for flag in flags.split() if flag not in offered]
    assert missing == []


@pytest.mark.parametrize("name", earlycall.__all__)
def test_each_main_name_has_a_short_home(name):
    assert getattr(earlycall, name).__name__ == name


def test_importing_the_package_loads_none_of_them():
    code = "import sys, earlycall; print(*sorted(name for name in sys.modules if name.startswith('earlycall')))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["earlycall", "earlycall.lazy"]
