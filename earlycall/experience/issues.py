"""Recovers each task's issue from a benchmark folder, without the instructions that a scaffold wraps it in."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from earlycall.trajectories.types import Reference, Run

_MIN_TASKS = 3
_SHARE_OF_TASKS = 0.25
"""A scaffold's line may be missing from many prompts, since one agent's rollouts can differ in their instructions."""


def find_issues(runs: Iterable[Run], references: Mapping[str, Reference]) -> dict[str, str]:
    """The problem statement where there is one; else the shortest prompt, less the lines that many tasks share."""
    prompts: dict[str, dict[str, str]] = defaultdict(dict)
    for run in runs:
        prompts[run.agent].setdefault(run.task_id, run.prompt)
    versions: dict[str, list[str]] = defaultdict(list)
    for by_task in prompts.values():
        counts = Counter(line for prompt in by_task.values() for line in set(map(str.strip, prompt.splitlines())))
        limit = max(_MIN_TASKS, _SHARE_OF_TASKS * len(by_task))
        for task_id, prompt in by_task.items():
            own = "\n".join(line for line in prompt.splitlines() if counts[line.strip()] < limit)
            versions[task_id].append(own.strip() or prompt.strip())
    stated = {task_id: task.problem_statement.strip() for task_id, task in references.items()}
    return {
        task_id: stated.get(task_id) or min(filter(None, texts), key=len, default="")
        for task_id, texts in versions.items()
    }
