"""An agent is a scaffold, a model and a reasoning effort."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

_EFFORT_KEYS = """reasoning_effort model_reasoning_effort effort thinking_level thinking reasoningEffort thinkingLevel
    REASONING_EFFORT LLM_REASONING_EFFORT CLAUDE_CODE_EFFORT_LEVEL""".split()  # noqa: SIM905
_BUDGET_KEYS = """budget_tokens max_thinking_tokens thinking_budget reasoning_tokens thinkingBudget
    MAX_THINKING_TOKENS""".split()  # noqa: SIM905
_HOLDERS = """reasoning thinking output_config thinking_config model_kwargs completion_kwargs llm_kwargs llm_call_kwargs
    llm_args extra_body kwargs env generation_config generationConfig thinkingConfig""".split()  # noqa: SIM905
_EFFORT_SUFFIX = re.compile(r"_(none|off|minimal|low|medium|high|xhigh|max|thinking-\d+)$")


def agent_name(scaffold: Any, model: Any, effort: Any = None) -> str | None:
    """`scaffold_model_effort`, as far as they are known, and without the model's provider."""
    parts = (scaffold, model.rpartition("/")[2] if isinstance(model, str) else None)
    name = "_".join(part for part in parts if part and isinstance(part, str))
    return f"{name}_{effort}" if name and effort and isinstance(effort, str) else name or None


def effort_in(*settings: Any) -> str | None:
    """The reasoning effort or thinking budget in the first of these model settings that has one."""
    for given in settings:
        if not isinstance(given, dict):
            continue
        for key in _EFFORT_KEYS:
            if isinstance(effort := given.get(key), str) and effort.strip().lower() not in ("", "default"):
                return effort.strip().lower()
        for key in _BUDGET_KEYS:
            if type(budget := given.get(key)) in (int, str) and str(budget).isdigit() and str(budget) != "0":
                return f"thinking-{budget}"
        if effort := effort_in(*map(given.get, _HOLDERS)):
            return effort
    return None


def without_effort(agent: str) -> str:
    return _EFFORT_SUFFIX.sub("", agent)


def agent_among(wanted: str, names: Iterable[str]) -> str | None:
    """The one name that means this agent: its own, or its model's, with or without a provider or an effort."""
    names = set(names)
    if wanted in names:
        return wanted
    for is_whole in (True, False):
        if fitting := [name for name in names if _means(name.casefold(), wanted.casefold(), is_whole)]:
            return fitting[0] if len(fitting) == 1 else None
    return None


def table_agent(wanted: str, full_names: Mapping[str, str]) -> str | None:
    """As `agent_among`, for names that each have a full one, with a model and an effort that the name leaves out."""
    if wanted in full_names:
        return wanted
    if full := agent_among(wanted, full_names.values()):
        return next(name for name, other in full_names.items() if other == full)
    found = agent_among(wanted, full_names)
    efforts = {match[0] for name in (wanted, full_names.get(found or "", "")) if (match := _EFFORT_SUFFIX.search(name))}
    return found if len(efforts) < 2 else None


def _means(name: str, agent: str, is_whole: bool) -> bool:
    if not is_whole:  # One of the two does not state an effort.
        return _means(without_effort(name), agent, True) or _means(name, without_effort(agent), True)
    return name == agent or f"_{agent}".endswith(f"_{name.rpartition('/')[2]}")
