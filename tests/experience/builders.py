"""Small runs and records for the EET tests."""

import json

from earlycall.experience import Confidence, Experience, Spend
from earlycall.experience.base import digest_issue
from earlycall.trajectories.types import Step, ToolCall, Usage


def shell(command, output="", thought=""):
    return Step(thought, (ToolCall("bash", json.dumps({"command": command})),), (output,), Usage(100, 0, 10, 0.01))


READ, EDIT, TEST = shell("cat calc.py"), shell("sed -i 's/a - b/a + b/' calc.py"), shell("pytest", "1 passed")


def record(task_id, abstract, confidence=90, **fields):
    fields = {"agent": "a", "rollout": "0", "summary": "Swapped the sign.", "reason": "", "distiller": "x"} | fields
    digest = digest_issue(abstract)
    return Experience(task_id=task_id, issue_digest=digest, abstract=abstract, confidence=confidence, **fields)


def diff(new_line):
    return f"--- a/calc.py\n+++ b/calc.py\n@@ -1,2 +1,2 @@\n def add(a, b):\n-    return a - b\n+    {new_line}\n"


class Scripted:
    name, asks_agent = "scripted", False

    def __init__(self, *scores):
        self.scores, self.attempts = iter(scores), []

    def assess(self, attempt):
        self.attempts.append(attempt)
        return Confidence(next(self.scores), spend=Spend(calls=1, input_tokens=7))
