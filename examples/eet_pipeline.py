"""EET around a fixed pipeline that samples up to k patches, as Agentless does.

python examples/eet_pipeline.py                                    # scripted replies, no network
python examples/eet_pipeline.py MODEL http://127.0.0.1:8000/v1     # any OpenAI-compatible endpoint
"""

import difflib
import re
import sys

from earlycall.experience import EET, AgentConfidence, Brief, Candidate, Chat, Endpoint, Spend, select_patch
from earlycall.trajectories.types import Step

ISSUE = "mean([]) raises ZeroDivisionError. It should return 0."
SOURCE = "def mean(values):\n    return sum(values) / len(values)\n"
SCRIPT = (
    "CONFIDENCE: 55\n```python\ndef mean(values):\n    return sum(values) / (len(values) + 1e-9)\n```",
    "CONFIDENCE: 96\n```python\ndef mean(values):\n    return sum(values) / len(values) if values else 0\n```",
)


def to_patch(reply: str) -> str:
    block = re.search(r"```(?:python)?\n(.*?)```", reply, re.DOTALL)
    repaired = block[1] if block else SOURCE
    return "".join(difflib.unified_diff(SOURCE.splitlines(True), repaired.splitlines(True), "a/stats.py", "b/stats.py"))


def main(model: str | None = None, url: str | None = None) -> None:
    chat = Chat(Endpoint.model_validate({"model": model, "base_url": url, "max_tokens": 120})) if model else None

    def sample(brief: Brief) -> Candidate:
        text, spend = SCRIPT[brief.number % len(SCRIPT)], Spend(calls=1)
        if chat:
            question = f"{brief.issue}\n\n```python\n{SOURCE}```\n\n{brief.guidance}"
            text, spend = chat.ask("Repair the file, and give all of it in one code block.", question)
        # The reply is passed on as a step, since AgentConfidence reads the score from it.
        return Candidate(to_patch(text), (Step(thought=text),), spend)

    # With a base, add retriever=Retriever(ExperienceBase.load("base")): `brief.guidance` then holds the experience.
    selection = select_patch(EET(AgentConfidence()), "stats-1", ISSUE, sample, cap=4)
    scores = [confidence.score for confidence in selection.confidences]
    print(f"Made {len(selection.candidates)} of 4 ({selection.ending}), with scores {scores}.\n{selection.patch}")


if __name__ == "__main__":
    main(*sys.argv[1:])
