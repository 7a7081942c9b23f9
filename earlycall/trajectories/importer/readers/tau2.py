"""tau2-bench's results: simulations of a conversation between the agent and a simulated customer."""

from collections.abc import Iterator
from typing import Any

from earlycall.trajectories.dialects.chat import amount, as_text, dig
from earlycall.trajectories.dialects.providers import from_messages
from earlycall.trajectories.importer.findings import NativeRun, Origin, ReadGrade, agent_name, name_of
from earlycall.trajectories.importer.readers.each import each_run


def recognises(record: dict[str, Any]) -> bool:
    return isinstance(record.get("simulations"), list) or {"termination_reason", "reward_info"} <= record.keys()


def read(record: dict[str, Any], origin: Origin) -> Iterator[NativeRun]:
    info = record.get("info")

    def read_one(simulation: dict[str, Any]) -> NativeRun:
        reason = as_text(simulation.get("termination_reason"))
        verdict = origin.rule.judge({"reward": dig(simulation, "reward_info", "reward")})
        return NativeRun(
            from_messages(_seen_by_agent(simulation.get("messages") or [])),
            task_id=name_of(simulation["task_id"]),
            agent=agent_name(None, dig(info, "agent_info", "llm")),
            rollout=name_of(simulation.get("trial")),
            verdict=ReadGrade(None, "the simulation broke down") if reason == "infrastructure_error" else verdict,
            ended="" if reason in ("user_stop", "agent_stop") else reason,
            limits={"steps": amount(dig(info, "max_steps"))},
            suite=as_text(dig(info, "environment_info", "domain_name")),
        )

    yield from each_run(record.get("simulations", [record]), read_one)


def _seen_by_agent(messages: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for place, outer in enumerate(messages):
        for message in outer.get("tool_messages") or [outer]:
            role = message["role"]
            # The harness opens with a fixed greeting, and the customer has tools of its own.
            is_greeting = place == 0 and role == "assistant" and not (message.get("usage") or message.get("tool_calls"))
            is_private = message.get("requestor") == "user" or (role == "user" and message.get("tool_calls"))
            if not (is_greeting or is_private):
                yield message
