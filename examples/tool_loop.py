"""A plain OpenAI-style tool loop, as Toolathlon has, under earlycall. The marked lines are all that it adds.

OPENAI_API_KEY=... python examples/tool_loop.py http://127.0.0.1:5000 --ledger ledger.db --llm gpt-5-mini
earlycall report ledger.db
"""

import argparse
import json
import math
from typing import Any

from openai import APIError, OpenAI

from earlycall.harnesses import Monitor

MAX_STEPS = 20
TASKS = {
    "area": ("What is 123 times 456? Use the tool, then answer with the number alone.", "56088"),
    "volume": ("What is 12 times 34 times 56? Use the tool, then answer with the number alone.", "22848"),
}
NUMBERS = {"type": "object", "properties": {"numbers": {"type": "array", "items": {"type": "integer"}}}}
TOOLS: list[Any] = [{"type": "function", "function": {"name": "multiply", "parameters": NUMBERS}}]


def solve(monitor: Monitor, client: OpenAI, llm: str, task_id: str, question: str, answer: str) -> None:
    messages: list[Any] = [{"role": "user", "content": question}]
    billed = list(messages)  # The same messages with each call's usage, which the API would refuse.
    run = monitor.start(task_id)  # earlycall
    for _ in range(MAX_STEPS):
        if run.decide(billed).action != "continue":  # earlycall
            return
        try:
            response = client.chat.completions.create(model=llm, messages=messages, tools=TOOLS)
        except APIError as error:
            run.fail(type(error).__name__, billed)  # earlycall
            return
        reply = response.choices[0].message.model_dump(exclude_none=True)
        results = [use_tool(call) for call in reply.get("tool_calls", ())]
        messages += [reply, *results]
        billed += [reply | {"usage": response.usage and response.usage.model_dump()}, *results]
        if not results:
            break
    run.finish(billed)  # earlycall
    run.grade(reply.get("content", "").strip() == answer)  # earlycall


def use_tool(call: dict[str, Any]) -> dict[str, str]:
    try:
        result = str(math.prod(map(int, json.loads(call["function"]["arguments"])["numbers"])))
    except (ValueError, KeyError, TypeError) as error:
        result = f"error: {error}"
    return {"role": "tool", "tool_call_id": call["id"], "content": result}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="an earlycall model's URL, folder or URI, a history, or `none`")
    parser.add_argument("--ledger", required=True)
    parser.add_argument("--llm", required=True, help="the agent's model")
    parser.add_argument("--share", type=float, help="of a full pass's cost to spend")
    options = parser.parse_args()
    agent, client = f"tool-loop_{options.llm}", OpenAI()
    with Monitor(options.model, options.ledger, agent=agent, tasks=TASKS, share=options.share) as monitor:  # earlycall
        while batch := monitor.next_batch():  # earlycall
            for task_id, _ in batch:
                solve(monitor, client, options.llm, task_id, *TASKS[task_id])


if __name__ == "__main__":
    main()
