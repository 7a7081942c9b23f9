import json

from openai import OpenAI

from earlycall.harnesses import Monitor
from examples.tool_loop import TASKS, solve
from tests.harnesses.scripted import ScriptedModel, completion, json_server


def test_the_example_halts_one_task_and_grades_the_other(tmp_path):
    requests = []

    def llm(path, request):
        requests.append(request["messages"])
        last = request["messages"][-1]
        if last["role"] == "tool":
            return completion({"content": last["content"]})
        function = {"name": "multiply", "arguments": json.dumps({"numbers": [123, 456]})}
        return completion({"tool_calls": [{"id": "1", "type": "function", "function": function}]})

    monitor = Monitor(ScriptedModel({"volume": (1, False)}), tmp_path / "ledger.db")
    with json_server(llm) as url, OpenAI(base_url=url, api_key="unused") as client:
        for task_id, (question, answer) in TASKS.items():
            solve(monitor, client, "scripted", task_id, question, answer)

    assert [len(messages) for messages in requests] == [1, 3, 1]
    assert "usage" not in requests[1][1]
    entries = monitor.ledger.entries()
    assert [(e.status, e.steps, e.resolved) for e in entries] == [("finished", 2, True), ("halted", 1, None)]
    assert entries[0].usage[1].input_tokens == 100
