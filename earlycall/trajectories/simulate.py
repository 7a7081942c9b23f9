"""Seeded, simulated runs for the demo and the tests. No figure measured on them is a result."""

import json
import math
import random
from pathlib import Path
from typing import Any

from earlycall.trajectories.folder import FORMAT_VERSION, MANIFEST

_TOPICS = ("parser", "cache", "router", "session", "schema", "logger", "queue", "loader", "client", "printer")
_FAULTS = ("empty input", "a negative index", "unicode names", "a missing key", "nested lists", "a closed file")


def write_simulated_benchmark(
    folder: Path, *, agents: int = 6, tasks: int = 120, rollouts: int = 1, seed: int = 0
) -> Path:
    """Write a benchmark folder in which both task difficulty and the trajectory say something about the outcome."""
    rng = random.Random(seed)
    references = [_task(number, rng) for number in range(tasks)]
    easiness = [rng.gauss(0, 3.5) for _ in references]
    (folder / "runs").mkdir(parents=True, exist_ok=True)
    (folder / MANIFEST).write_text(json.dumps({"format_version": FORMAT_VERSION}) + "\n")
    _write_lines(folder / "tasks.jsonl", references)
    for number in range(agents):
        agent, ability = f"simulated-{number}", 2.4 * (number + 0.5) / agents - 1.2
        runs = []
        for task, ease in zip(references, easiness, strict=True):
            for rollout in range(rollouts):
                resolved = rng.random() < 1 / (1 + math.exp(-ease - ability))
                key = {"task_id": task["instance_id"], "agent": agent, "rollout": str(rollout)}
                runs.append({**key, "resolved": resolved, "messages": _messages(task, resolved, rng)})
        _write_lines(folder / "runs" / f"{agent}.jsonl", runs)
    return folder


def _write_lines(file: Path, records: list[dict[str, Any]]) -> None:
    file.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")


def _task(number: int, rng: random.Random) -> dict[str, Any]:
    topic, fault = rng.choice(_TOPICS), rng.choice(_FAULTS)
    path, function = f"app/{topic}_{number}.py", f"build_{topic}_{number}"
    return {
        "instance_id": f"sim__task-{number}",
        "problem_statement": f"The {topic} crashes on {fault}: {function} raises ValueError and should not.",
        "patch": f"diff --git a/{path} b/{path}\n--- a/{path}\n+++ b/{path}\n@@ -1,2 +1,2 @@ def {function}(value):\n"
        f"-    return convert(value)\n+    return convert(value or default_{topic})\n",
        "FAIL_TO_PASS": [f"tests/test_{topic}.py::test_{function}"],
        "PASS_TO_PASS": [],
    }


def _messages(task: dict[str, Any], resolved: bool, rng: random.Random) -> list[dict[str, Any]]:
    lines = task["patch"].splitlines()
    path, fix, test = lines[2][6:], lines[-1][1:].strip(), task["FAIL_TO_PASS"][0]
    on_track = resolved != (rng.random() < 0.06)  # Some runs look unlike their outcome.
    exchanges = []
    for _ in range(rng.randint(2, 5)):
        topic = rng.choice(_TOPICS)
        exchanges.append((f"Look for the {topic}.", f"grep -rn {topic} app", 0, f"app/{topic}.py:3:import {topic}"))
    for _ in range(rng.randint(3, 5) if on_track else rng.randint(3, 9)):
        right = rng.random() < (0.8 if on_track else 0.1)
        target, line = (path, fix) if right else (f"app/{rng.choice(_TOPICS)}.py", "return None")
        exchanges.append(("Read the code.", f"cat {target}", 0, "def build(value):\n    return convert(value)"))
        exchanges.append(("Change the return.", f"sed -i 's/return convert(value)/{line}/' {target}", 0, ""))
        failed = 0 if rng.random() < (0.75 if on_track else 0.2) else rng.randint(1, 4)
        output = (
            f"E   ValueError: bad value\n=== {failed} failed, 4 passed in 0.2s ===" if failed else "=== 5 passed ==="
        )
        exchanges.append(("Run the tests.", f"python -m pytest {test}", min(failed, 1), output))
    exchanges.append(("Submit.", "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT", 0, ""))

    messages: list[dict[str, Any]] = [{"role": "user", "content": task["problem_statement"]}]
    for number, (thought, command, code, output) in enumerate(exchanges):
        function = {"name": "bash", "arguments": json.dumps({"command": command})}
        tokens = 900 + 150 * number
        usage = {"prompt_tokens": tokens, "completion_tokens": 60, "cost": round(tokens * 3e-6 + 9e-4, 6)}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        feedback = f"<returncode>{code}</returncode>\n<output>\n{output}\n</output>"
        messages.append({"role": "assistant", "content": thought, "tool_calls": [call], "usage": usage})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": feedback})
    return messages
