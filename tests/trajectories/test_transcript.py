import copy
import random

import pytest
from pydantic import BaseModel

from earlycall.errors import InputError
from earlycall.trajectories.dialects.mini import from_mini
from earlycall.trajectories.messages import split_messages
from earlycall.trajectories.transcript import Transcript, plain_messages


class Function(BaseModel):
    name: str
    arguments: str


class Call(BaseModel):
    function: Function


class Reply(BaseModel):
    role: str = "assistant"
    content: str
    tool_calls: list[Call]


def message(draw):
    text = f"text {draw.randrange(4)}"
    reply = {"role": "assistant", "content": text, "tool_calls": [{"function": {"name": "bash", "arguments": text}}]}
    others = [{"role": role, "content": text} for role in ("tool", "tool", "user", "system")]
    return draw.choice([reply, reply, Reply(**reply), *others])


def change(messages, draw):
    place = draw.randrange(len(messages)) if messages else 0
    kind = (
        draw.choice(["add"] * 6 + ["replace", "drop", "trim", "edit", "edit deep", "new key", "new call", "copy"])
        if messages
        else "add"
    )
    if kind == "add":
        messages += [message(draw) for _ in range(draw.randrange(3))]
    elif kind == "replace":
        messages[place] = message(draw)
    elif kind == "drop":
        del messages[place]
    elif kind == "trim":
        del messages[-draw.randint(1, 3) :]
    elif kind == "copy":
        messages[place] = copy.deepcopy(messages[place])
    elif isinstance(messages[place], Reply):
        messages[place].tool_calls[0].function.arguments += "!"
    elif kind == "edit deep" and "tool_calls" in messages[place]:
        messages[place]["tool_calls"][0]["function"]["arguments"] += "!"
    elif kind == "new call" and "tool_calls" in messages[place]:
        messages[place]["tool_calls"].append({"function": {"name": "ls"}})
    elif kind == "new key":
        messages[place]["reasoning_content"] = "Hm."
    else:
        messages[place]["content"] += "!"


@pytest.mark.parametrize("seed", range(20))
def test_it_reads_as_a_fresh_split_does_whatever_the_harness_changes(seed):
    draw, messages, transcript = random.Random(seed), [], Transcript()
    for _ in range(60):
        prompt, steps, revision = transcript.prompt, list(transcript.steps), transcript.revision
        change(messages, draw)
        standing = transcript.read(messages)
        assert (transcript.prompt, tuple(transcript.steps)) == split_messages(plain_messages(messages))
        assert transcript.messages == plain_messages(messages)
        assert transcript.steps[:standing] == steps[:standing]
        only_added = (prompt, steps) == (transcript.prompt, transcript.steps[: len(steps)])
        assert (transcript.revision == revision) == only_added
        assert split_messages(transcript.messages_after(standing)) == ("", tuple(transcript.steps[standing:]))


def test_a_late_step_converts_no_more_than_an_early_one():
    converted = []
    transcript = Transcript(lambda messages: converted.append(len(messages)) or plain_messages(messages))
    messages = [{"role": "user", "content": "Fix it."}]
    for step in range(50):
        messages += [Reply(content=str(step), tool_calls=[]), {"role": "tool", "content": "ok"}]
        converted.clear()
        assert transcript.read(messages) == step
        assert sum(converted) == (2 if step else 3)


def test_a_harness_form_is_converted_a_turn_at_a_time():
    error = {"role": "user", "content": "No command.", "extra": {"interrupt_type": "FormatError"}}
    turn = [{"role": "assistant", "content": "```bash\nls\n```"}, {"role": "user", "content": "a.py"}]
    messages, transcript = (
        [{"role": "user", "content": "Fix it."}, error, *turn, error, error, *turn],
        Transcript(from_mini),
    )
    for end in range(len(messages) + 1):
        transcript.read(messages[:end])
        assert (transcript.prompt, tuple(transcript.steps)) == split_messages(from_mini(messages[:end]))
    assert len(transcript.steps) == 5


def test_a_bad_message_is_named_and_changes_nothing():
    good, transcript = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}], Transcript()
    transcript.read(good)
    for bad, cause in [([*good, {"role": "robot"}], "message 2 must be"), ("text", "must be a list")]:
        with pytest.raises(InputError, match=cause):
            transcript.read(bad)
    assert transcript.messages == good and transcript.read(tuple(good)) == 1
