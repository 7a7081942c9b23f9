"""EET around generate-then-select, as Trae does: each candidate is a whole agent run, and a selector picks one.

    python examples/eet_generate_select.py      # needs git and the 'mini' extra

The agent is mini-swe-agent in a scratch repository, with scripted replies. Give a real model a real sandbox.
"""

import subprocess
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from minisweagent.agents.default import DefaultAgent
from minisweagent.environments.local import LocalEnvironment
from minisweagent.models.test_models import DeterministicModel, make_output

from earlycall.experience import EET, AgentConfidence, Brief, Candidate, select_patch
from earlycall.trajectories.dialects.mini import from_mini
from earlycall.trajectories.messages import split_messages

ISSUE = "mean([]) raises ZeroDivisionError. It should return 0."
SOURCE = "def mean(values):\n    return sum(values) / len(values)\n"
SCRIPT = (("(len(values) + 1)", 60), ("max(len(values), 1)", 80), ("max(len(values), 1)", 95))


def run_agent(brief: Brief) -> Candidate:
    divisor, score = SCRIPT[brief.number % len(SCRIPT)]
    replies = [
        make_output("Guard the division.", [{"command": f"sed -i.bak 's/len(values)/{divisor}/' stats.py"}]),
        make_output(f"CONFIDENCE: {score}", [{"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT && git diff"}]),
    ]
    with tempfile.TemporaryDirectory() as repository:
        Path(repository, "stats.py").write_text(SOURCE)
        subprocess.run("git init -q && git add .", shell=True, cwd=repository, check=True)
        agent = DefaultAgent(
            DeterministicModel(outputs=replies),
            LocalEnvironment(cwd=repository),
            system_template="You repair code.",
            instance_template="{{ task }}\n\n{{ guidance }}",
        )
        result = agent.run(brief.issue, guidance=brief.guidance)
    return Candidate(result["submission"], split_messages(from_mini(agent.messages))[1])


def vote(candidates: Sequence[Candidate]) -> Candidate:
    """Stands where your own selector goes. Leave it out, and EET ranks the candidates."""
    votes = Counter(candidate.patch for candidate in candidates)
    return max(candidates, key=lambda candidate: votes[candidate.patch])


if __name__ == "__main__":
    selection = select_patch(EET(AgentConfidence()), "stats-1", ISSUE, run_agent, cap=6, selector=vote)
    calls = selection.receipt.spend.calls
    print(f"Made {len(selection.candidates)} of 6 ({selection.ending}) in {calls} calls.\n{selection.patch}")
