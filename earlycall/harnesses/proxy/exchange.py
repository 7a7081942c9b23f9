"""One watched model call, from the decision before it to the end of its reply."""

import re
from collections.abc import Mapping
from functools import partial

import httpx

from earlycall.errors import InputError
from earlycall.harnesses.containment import in_thread
from earlycall.harnesses.proxy.apis import events_in, parsed
from earlycall.harnesses.proxy.calls import ApiCall
from earlycall.harnesses.proxy.runs import Runs
from earlycall.ledger.entry import RunKey

MAX_BODY_BYTES = 64 * 2**20
COST_HEADER = "x-litellm-response-cost"
# Of all refusals, only a full context is the agent's own doing. APIs share no status or code for it.
_FULL_CONTEXT = re.compile(
    rb"context[ _]?(?:length|window|limit|size)|too[ _](?:long|large)|too many (?:\w+ )?tokens", re.I
)
_BROKE_OFF = "the model's reply broke off"


class Exchange:
    def __init__(self, runs: Runs, key: RunKey, call: ApiCall) -> None:
        """Waits for the decision, so make it in a thread."""
        self.call, self._runs = call, runs
        self._run, self._turn, self.stop = runs.admit(key, call)
        self.stops = self._run.stops
        self._status, self._headers = 502, httpx.Headers()
        self._body, self._searched, self._ended = bytearray(), 0, False

    def begin(self, reply: httpx.Response) -> None:
        self._status, self._headers = reply.status_code, reply.headers

    def take(self, chunk: bytes) -> bool:
        """Keeps a piece of the reply, and says whether that completes it."""
        if self._ended or len(self._body) > MAX_BODY_BYTES:
            return False
        self._body += chunk
        if not self._is_stream():
            return self._headers.get("content-length") == str(len(self._body))
        start = self._searched
        self._searched = max(start, *(self._body.rfind(gap, start) for gap in (b"\n\n", b"\r\n\r\n")))
        return bool(self.call.api.last_event.search(self._body, start, self._searched))

    async def end(self) -> None:
        if not self._ended:
            self._ended = True
            await in_thread(self._note)

    async def cut_short(self, by_upstream: bool) -> None:
        """An agent that hangs up, as at its time limit, has met no fault of the provider."""
        if not self._ended:
            self._ended, fault = True, _BROKE_OFF if by_upstream else None
            await in_thread(partial(self._run.note_reply, self.call, self._turn, None, None, fault))

    def _note(self) -> None:
        response, fault = None, None
        try:
            if self._status >= 400 and not self._is_too_long():
                fault = f"the model's API answered {self._status}"
            elif self._status == 200:
                body = decoded(bytes(self._body), self._headers)
                response = self.call.api.assemble(events_in(body)) if self._is_stream() else parsed(body)
                fault = _BROKE_OFF if response is None else None
                if response and response.get("error"):
                    response, fault = None, "the model's API answered with an error"
        except Exception as error:  # The boundary that keeps every fault of ours away from the agent.
            self._runs.warn_once(f"a reply to {self._run.key[0]} could not be read ({type(error).__name__})")
        self._run.note_reply(self.call, self._turn, response, self._billed(), fault)

    def _is_too_long(self) -> bool:
        if self._status not in (400, 422):
            return self._status == 413
        return bool(_FULL_CONTEXT.search(decoded(bytes(self._body), self._headers)))

    def _is_stream(self) -> bool:
        kind = self._headers.get("content-type", "")
        return "event-stream" in kind or (self.call.streams and "json" not in kind)

    def _billed(self) -> float | None:
        try:
            return float(self._headers.get(COST_HEADER, ""))
        except ValueError:
            return None


def decoded(body: bytes, headers: Mapping[str, str]) -> bytes:
    if not (encoding := headers.get("content-encoding")):
        return body
    # Small pieces, so that a body that swells past the limit is noticed early.
    pieces = (body[start : start + 1024] for start in range(0, len(body), 1024))
    content = bytearray()
    for piece in httpx.Response(200, headers={"content-encoding": encoding}, content=pieces).iter_bytes():
        content += piece
        if len(content) > MAX_BODY_BYTES:
            raise InputError(f"it is over {MAX_BODY_BYTES >> 20} MiB")
    return bytes(content)
