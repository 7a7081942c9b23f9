import json

import pytest

from earlycall.errors import InputError
from earlycall.harnesses.proxy.request_body import read_request


@pytest.mark.parametrize("key", ["messages", "input"])
@pytest.mark.parametrize("content", ["plain", 'a "]}" \\ é', "half \ud83d", float("inf"), [{"text": None}]])
def test_a_conversation_reads_as_plain_json_would(key, content):
    items = [{"role": "user", "content": content}, None, {"role": "assistant", "content": "Done."}]
    request, read = read_request(json.dumps({"model": "m", "other": content, key: items}).encode(), key)
    assert (request["model"], read[-1], list(read[1:]), list(read)) == ("m", items[-1], items[1:], items)


def test_a_text_is_one_message_and_no_conversation_is_none():
    assert list(read_request(b'{"input": "Hello."}', "input")[1]) == [{"role": "user", "content": "Hello."}]
    assert list(read_request(b'{"messages": null}', "messages")[1]) == []


@pytest.mark.parametrize(
    "body", [b'{"messages": [{]}', b'{"messages": ' + b"[" * 100_000 + b"]" * 100_000 + b"}"], ids=["broken", "deep"]
)
def test_what_cannot_be_read_is_an_input_error(body):
    with pytest.raises(InputError):
        read_request(body, "messages")
