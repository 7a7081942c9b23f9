"""What a shell command does: its kinds of action, the files it reads and the edits it makes."""

import posixpath
import re
from dataclasses import replace
from itertools import pairwise

from earlycall.features.patches import is_patch, patch_edits
from earlycall.features.rewrites import script_edits, sed_edits
from earlycall.features.shell import Command, split_commands, unescape
from earlycall.features.types import ActionKind as Kind
from earlycall.features.types import AgentAction, Edit, EditMode

MAX_NESTING = 4
MAX_FILES = 20

_PROGRAMS = {
    Kind.VIEW: "cat head tail less more nl sed awk bat wc od xxd hexdump strings file stat diff cmp jq cut readelf "
    "objdump open goto scroll_up scroll_down",
    Kind.SEARCH: "grep egrep fgrep zgrep rg ag ack find fd ls tree locate which whereis search_dir search_file "
    "find_file",
    Kind.TEST: "pytest py.test tox nox nosetests unittest ctest jest vitest mocha rspec phpunit bats doctest",
    Kind.REMOVE: "rm rmdir unlink",
    Kind.SUBMIT: "submit",
    Kind.WAIT: "sleep wait",
    Kind.CREATE: "create touch",
    Kind.REPLACE: "edit",
    Kind.INSERT: "insert",
}
_KINDS = {program: kind for kind, programs in _PROGRAMS.items() for program in programs.split()}
_NEUTRAL = re.compile(r"echo|printf|cd|pushd|popd|pwd|export|set|unset|source|\.|true|false|:|\[\[?|test|for|fi|done|}")
_WRAPPER = re.compile(r"sudo|env|time|timeout|nohup|nice|xargs|stdbuf|exec|command|npx|if|then|elif|else|do|while|[!{]")
_WRAPPER_ARGUMENT = re.compile(r"\w++=.*|-.*|\d[\d.]*+[smh]?", re.DOTALL)
_ENVIRONMENT_RUNNERS = ("uv", "poetry", "pipenv", "conda", "pdm", "hatch")
_BUILD_TOOLS = ("make", "cargo", "go", "npm", "yarn", "pnpm", "mvn", "gradle", "gradlew", "dotnet", "django-admin")
_PYTHON = re.compile(r"(?:i?python|pypy)[\d.]*+")
_TEST_SCRIPT = re.compile(r"(?:run_?)?tests?(?:[_-][\w-]*+)?(?:\.\w++)?|[\w-]*_tests?\.\w++")
_IN_PLACE = re.compile(r"-[A-Za-z0]{0,4}i.*|--in-place.*")
_REVISION = re.compile(r"[0-9a-f]{7,40}|.*(?:[~^]|\.\.[^/]).*|main|master|origin/.*|--no-index")
_SUBMIT = re.compile(r"[A-Z_]*+(?<=FINAL_OUTPUT)|TASK_COMPLETED?|SUBMIT")
_MODE_KINDS = {"write": Kind.CREATE, "delete": Kind.REMOVE, "undo": Kind.UNDO, "restore": Kind.UNDO}
_EDITOR_KINDS = {"view": Kind.VIEW, "create": Kind.CREATE, "insert": Kind.INSERT, "undo_edit": Kind.UNDO}


def read_commands(text: str, action: AgentAction, depth: int = 0) -> None:
    """Add to `action` what the shell text does."""
    folder = ""
    for command in split_commands(text):
        words, known = _unwrapped(command.words), len(action.edits)
        program = words[0].rpartition("/")[2] if words else ":"
        if program == "cd" and len(words) > 1:
            folder = posixpath.join(folder, words[1])[-300:]
        elif not _read_write(program, words[1:], command, action):
            _read_program(program, words[1:], command, action, depth)
        if folder:
            action.edits[known:] = [
                replace(edit, path=posixpath.join(folder, edit.path)) if edit.path else edit
                for edit in action.edits[known:]
            ]
    if not action.kinds and not depth:
        action.kinds.add(Kind.SHELL if text.strip() else Kind.WAIT)


def add_edits(action: AgentAction, edits: list[Edit]) -> None:
    action.edits += edits
    for edit in edits:
        inserts = edit.mode == "change" and not edit.old
        action.kinds.add(Kind.INSERT if inserts else _MODE_KINDS.get(edit.mode, Kind.REPLACE))


def add_file(action: AgentAction, path: str, content: str) -> None:
    """A step that writes a rewrite script or a patch counts as the edit, since the step that runs it shows none."""
    add_edits(action, [Edit(path, "write", new=content)])
    if path.endswith((".py", ".patch", ".diff")):
        edits = script_edits(content) if path.endswith(".py") else patch_edits(content)
        add_edits(action, [replace(edit, script=posixpath.basename(path)) for edit in edits])


def _unwrapped(words: list[str]) -> list[str]:
    for index, word in enumerate(words):
        runner = word in _ENVIRONMENT_RUNNERS and words[index + 1 : index + 2] == ["run"]
        runner_argument = index > 0 and (word == "run" or (words[index - 1] == "-n" and words[0] == "conda"))
        if not (runner or runner_argument or _WRAPPER.fullmatch(word) or _WRAPPER_ARGUMENT.fullmatch(word)):
            return words[index:]
    return []


def _operands(arguments: list[str]) -> list[str]:
    return [word for word in arguments if word and not word.startswith("-")][:MAX_FILES]


def _input(command: Command) -> str:
    """The literal text on the command's standard input."""
    source = command.piped_from
    if command.stdin or source is None:
        return command.stdin
    return source.stdin or (_printed(source.words[1:]) if source.words[:1] in (["echo"], ["printf"]) else "")


def _printed(arguments: list[str]) -> str:
    return "\n".join(word for word in arguments if word not in ("-e", "-n")).replace("\\n", "\n")


def _read_write(program: str, arguments: list[str], command: Command, action: AgentAction) -> bool:
    """Handle a command that writes literal text to a file. Saving a program's output is not an edit."""
    path, appends = command.output, command.appends
    if program == "tee" and (content := _input(command)):
        path, appends = next(iter(_operands(arguments)), ""), "-a" in arguments
    elif program == "cat" and (content := _input(command)):
        pass
    elif program in ("echo", "printf") and path:
        content = _printed(arguments)
    else:
        return False
    if path and appends:
        add_edits(action, [Edit(path, new=content)])
    elif path:
        add_file(action, path, content)
    return True


def _read_program(program: str, arguments: list[str], command: Command, action: AgentAction, depth: int) -> None:
    operands = _operands(arguments)
    if program in ("bash", "sh", "zsh", "dash"):
        inline = any(word.startswith("-") and word.endswith("c") for word in arguments[:3])
        script = operands[0] if inline and operands else command.stdin
        if script and depth < MAX_NESTING:
            read_commands(script, action, depth + 1)
        else:
            action.kinds.add(Kind.TEST if operands and _is_test_script(operands[0]) else Kind.SHELL)
    elif program in ("sed", "perl") and any(map(_IN_PLACE.fullmatch, arguments)):
        _read_in_place(arguments, action)
    elif kind := _KINDS.get(program):
        if kind is Kind.REMOVE:
            action.edits += [Edit(path, "delete") for path in operands]
        if kind not in (Kind.VIEW, Kind.SEARCH):
            action.kinds.add(kind)
        elif command.piped_from is None:  # After a pipe it only filters another command's output.
            action.kinds.add(kind)
            action.targets += operands[:1] if kind is Kind.SEARCH else operands[-1:]
    elif _NEUTRAL.fullmatch(program):
        if program == "echo" and operands and _SUBMIT.fullmatch(operands[0]):
            action.kinds.add(Kind.SUBMIT)
    elif _PYTHON.fullmatch(program):
        _read_python(arguments, operands, command, action)
    elif program == "git":
        _read_git(arguments, command, action)
    elif program in ("patch", "apply_patch", "applypatch"):
        _read_patch(arguments, command, action)
    elif program.endswith("_editor") and len(operands) > 1:
        _read_editor(arguments, action)
    elif program in ("cp", "mv") and len(operands) == 2:
        action.kinds.add(Kind.SHELL)
        action.edits.append(Edit(operands[1], "copy", source=operands[0]))
    elif _is_test_script(program) or (program in _BUILD_TOOLS and {"test", "check"} & set(operands[:2])):
        action.kinds.add(Kind.TEST)
    elif command.piped_from is None:
        action.kinds.add(Kind.RUN_PYTHON if program.endswith(".py") else Kind.SHELL)


def _is_test_script(path: str) -> bool:
    return bool(_TEST_SCRIPT.fullmatch(path.rpartition("/")[2][:100]))


def _read_in_place(arguments: list[str], action: AgentAction) -> None:
    scripts = [word for flag, word in pairwise(arguments) if flag in ("-e", "-pe")]
    operands = [word for word in _operands(arguments) if word not in scripts]
    script = "\n".join(scripts) if scripts else operands.pop(0) if operands else ""
    edits = sed_edits(script, "")
    add_edits(action, [replace(edit, path=path) for path in operands for edit in edits])
    if not operands:
        action.kinds.add(Kind.REPLACE)


def _read_python(arguments: list[str], operands: list[str], command: Command, action: AgentAction) -> None:
    first = operands[0] if operands else ""
    if "-c" in arguments[:3] or not first or "-" in arguments[:2]:
        code = first if "-c" in arguments[:3] else _input(command)
        edits = script_edits(code if "\n" in code else unescape(code).replace("; ", "\n"))
        add_edits(action, edits)
        if not edits:
            action.kinds.add(Kind.RUN_PYTHON)
    elif first in ("pip", "venv"):
        action.kinds.add(Kind.SHELL)
    else:
        tests = _KINDS.get(first) is Kind.TEST or _is_test_script(first) or operands[1:2] in (["test"], ["pytest"])
        action.kinds.add(Kind.TEST if tests else Kind.RUN_PYTHON)
        if first.endswith(".py"):
            action.edits.append(Edit(first, "run"))


def _read_git(arguments: list[str], command: Command, action: AgentAction) -> None:
    while arguments and arguments[0].startswith("-"):
        arguments = arguments[2 if arguments[0] in ("-C", "-c") else 1 :]
    verb, rest = (arguments[0], arguments[1:]) if arguments else ("", [])
    paths = [word for word in _operands(rest) if word != "HEAD"]
    files = [path for path in paths if path == "." or ("." in path[-6:] and not path[-1].isdigit())]
    if verb in ("checkout", "restore") and files and "--staged" not in rest:
        add_edits(action, [Edit("" if path == "." else path, "restore") for path in files])
    elif verb == "reset" and "--hard" in rest:
        add_edits(action, [Edit("", "restore")])
    elif verb == "apply" and "--check" not in rest:
        _read_patch(rest, command, action)
    elif verb in ("grep", "ls-files"):
        action.kinds.add(Kind.SEARCH)
    else:
        action.kinds.add(Kind.GIT)
        if verb == "diff" and not any(_REVISION.fullmatch(word[:100]) for word in rest):
            action.diff = "part" if command.piped else "whole"


def _read_patch(arguments: list[str], command: Command, action: AgentAction) -> None:
    edits = patch_edits(next(filter(is_patch, arguments), _input(command)))
    files = [command.input_file] if command.input_file else _operands(arguments)[-1:]
    add_edits(action, edits or [Edit(file, "run") for file in files])
    if not edits:
        action.kinds.add(Kind.REPLACE)


def _read_editor(arguments: list[str], action: AgentAction) -> None:
    """An editor tool called from the shell: `str_replace_editor VERB PATH --old_str ...`."""
    verb, path = arguments[:2]
    options = dict(pairwise(arguments[2:]))
    kind = _EDITOR_KINDS.get(verb, Kind.REPLACE)
    action.kinds.add(kind)
    if kind is Kind.VIEW:
        action.targets.append(path)
    elif kind is Kind.CREATE:
        add_file(action, path, options.get("--file_text", ""))
    else:
        mode: EditMode = "undo" if kind is Kind.UNDO else "change"
        action.edits.append(Edit(path, mode, options.get("--old_str", ""), options.get("--new_str", "")))
