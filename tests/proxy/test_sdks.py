"""The real `openai` and `anthropic` SDKs, through the proxy."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.scripted_api import Raw, Say
from earlycall.ledger.entry import Status
from earlycall.trajectories.dialects.chat import HALT_MARK
from earlycall.trajectories.types import Usage
from tests.proxy.agents import AGENTS, PROMPT, chat, messages
from tests.proxy.rig import CALL_USD, step

pytestmark = pytest.mark.slow
every_api = pytest.mark.parametrize("agent", AGENTS)
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@every_api
@streamed_or_not
def test_a_run_is_rebuilt_and_can_be_graded_as_soon_as_it_ends(rig, agent, stream):
    both = Say("Two at once.", [("a", "bash", '{"command": "ls"}'), ("b", "bash", '{"command": "pwd é"}')])
    rig.script += [step(1, thinking="Hm."), both, Say("Done.")]
    assert agent(rig.start().base(), stream) == "Done."
    assert rig.monitor.grade("task", True)
    steps = [("Hm.\nStep 1.", "output of call_1"), ("Two at once.", "output of a", "output of b"), ("Done.",)]
    assert rig.stored() == (PROMPT, steps)
    assert [json.loads(call.arguments)["command"] for call in rig.model.steps["task"][1].calls] == ["ls", "pwd é"]
    assert rig.entry().usage == (Usage(100, 40, 10, CALL_USD),) * 3


@every_api
@streamed_or_not
def test_a_halt_reads_as_a_final_message(rig, agent, stream):
    rig.model.halts |= {"task": (2, False), "skipped": (0, True)}
    rig.script += map(step, range(5))
    assert agent(rig.start().base(), stream).startswith(f"{HALT_MARK}: stopped after 2 steps, predicted to fail")
    assert agent(rig.base("skipped"), stream).startswith(f"{HALT_MARK}: stopped after 0 steps, predicted to pass")
    assert len(rig.asked) == 2
    assert (rig.entry().status, rig.entry().steps, rig.entry("skipped").status) == (Status.HALTED, 2, Status.HALTED)


@every_api
def test_the_sdks_retries_make_no_steps(rig, agent):
    busy = Raw(429, headers={"retry-after-ms": "1"})
    rig.script += [busy, step(1), busy, step(7, breaks_off=True), step(2), Say("Done.")]
    assert agent(rig.start().base(), False) == "Done."
    assert [each[0] for each in rig.stored()[1]] == ["Step 1.", "Step 2.", "Done."]
    assert (rig.entry().status, rig.entry().attempt) == (Status.FINISHED, 1)


def test_runs_at_once_are_kept_apart(rig):
    def answer(asked):
        taken, task = sum(each["role"] == "assistant" for each in asked.body["messages"]), int(asked.headers["x-task"])
        return step(100 * task + taken) if taken < task else Say("Done.")

    def play(task):
        headers = {"x-earlycall-task": f"org/{task}", "x-task": str(task)}
        return (chat, messages)[task % 2](rig.url, task % 3 == 0, default_headers=headers)

    rig.start().answer = answer
    with ThreadPoolExecutor(6) as threads:
        assert set(threads.map(play, range(1, 7))) == {"Done."}
    for task in range(1, 7):
        said = [each[0] for each in rig.stored(f"org/{task}")[1]]
        assert said == [*(f"Step {100 * task + n}." for n in range(task)), "Done."]
