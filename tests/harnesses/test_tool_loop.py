import json

from openai import OpenAI

from earlycall.harnesses import Monitor
from earlycall.ledger.store import Ledger
from examples.tool_loop import TASKS, main, solve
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


def test_the_example_resumes_and_repeats_a_call_that_the_provider_failed(tmp_path, monkeypatch):
    asked = []

    def llm(path, request):
        asked.append(request["messages"][0]["content"])
        if len(asked) == 1:
            raise ConnectionError
        return completion({"content": "56088"})

    monkeypatch.setattr("sys.argv", ["tool_loop.py", "none", "--ledger", str(tmp_path / "ledger.db"), "--llm", "m"])
    with json_server(llm) as url:
        monkeypatch.setattr("examples.tool_loop.OpenAI", lambda: OpenAI(base_url=url, api_key="unused", max_retries=0))
        main()
        main()
    found = {entry.task_id: (entry.failures, entry.resolved) for entry in Ledger(tmp_path / "ledger.db").entries()}
    assert (found, len(asked)) == ({"area": (1, True), "volume": (0, False)}, 3)
