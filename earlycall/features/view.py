"""The text that a language-model judge reads."""

import re
from collections.abc import Sequence

from earlycall.features.gold import Gold
from earlycall.features.reading import Reading
from earlycall.features.tokens import clip

HISTORY_STEPS = 9
_PARTS = re.compile(
    r"(?P<task>Task:\n.*?)(?P<reference>\n\nReference solution:\n.*?)?(?P<earlier>\n\nEarlier steps:\n.*?)?"
    r"(?:(?P<thought>\n\nStep \d+:\nThought: .*?)(?P<action>\nAction: .*?)(?P<feedback>\nFeedback: .*)"
    r"|(?P<start>\n\nNo steps yet\.))",
    re.DOTALL,
)


def view_head(prompt: str, gold: Gold | None) -> str:
    """A scaffold's instructions often come before the task, so the reference's statement is preferred."""
    task = gold.problem_statement if gold and gold.problem_statement else prompt
    return _plain(f"Task:\n{task[:700]}" + (f"\n\nReference solution:\n{gold.summary[:550]}" if gold else ""))


def history_line(reading: Reading) -> str:
    """The step in one line."""
    failed = sum(part.tests_failed for part in reading.feedback)
    if any(part.rejected for part in reading.feedback):
        result = "rejected"
    elif failed:
        result = f"{failed} failed"
    elif any(part.is_error for part in reading.feedback):
        result = "error"
    else:
        result = "passed" if any(part.tests_passed for part in reading.feedback) else "ok"
    text = " ".join((reading.action_text or reading.thought)[:160].split())[:90]
    return _plain(f"[{' '.join(sorted(reading.kinds))[:24] or 'talk'}] {text} -> {result}")


def last_step(reading: Reading) -> str:
    return _plain(
        f"Thought: {clip(reading.thought, 240)}\nAction: {clip(reading.action_text, 600)}\n"
        f"Feedback: {clip(reading.feedback_text, 500)}"
    )


def render(head: str, steps: int, earlier: Sequence[str], last: str) -> str:
    """`earlier` ends with the history line of the step before the last."""
    if not steps:
        return f"{head}\n\nNo steps yet."
    lines = earlier[-HISTORY_STEPS:]
    history = "".join(f"\n{number}. {line}" for number, line in enumerate(lines, steps - len(lines)))
    return head + (f"\n\nEarlier steps:{history}" if lines else "") + f"\n\nStep {steps}:\n{last}"


def view_parts(text: str) -> dict[str, str]:
    """A rendered view's parts by name, which join to give it again. Any other text has none."""
    found = _PARTS.fullmatch(text)
    return {name: part for name, part in found.groupdict().items() if part} if found else {}


def _plain(text: str) -> str:
    """Tokenizers refuse lone surrogates, and NUL separates the corpus's digests."""
    return text.encode("utf-8", "replace").decode().replace("\0", " ")
