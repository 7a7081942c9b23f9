"""The proxy's HTTP side. Whatever fails in the watching, a call still goes to the upstream and its reply comes back."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

import httpx
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from earlycall.errors import EarlycallError, InputError
from earlycall.harnesses.containment import contained, in_thread
from earlycall.harnesses.proxy.address import Address, address_of
from earlycall.harnesses.proxy.apis import Api, api_at
from earlycall.harnesses.proxy.calls import ApiCall
from earlycall.harnesses.proxy.exchange import MAX_BODY_BYTES, Exchange, decoded
from earlycall.harnesses.proxy.runs import Runs
from earlycall.harnesses.proxy.upstream import Headers, Upstream, end_to_end

METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
MAX_STOPS = 10
"""An agent that takes no final message for an end would ask for ever. None retries a 403."""


def build_app(runs: Runs, upstream: Upstream) -> Starlette:
    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        sweeper = asyncio.create_task(_end_idle_runs(runs))
        yield
        sweeper.cancel()
        await upstream.close()

    return Starlette(routes=[Route("/{path:path}", _Proxy(runs, upstream).handle, methods=METHODS)], lifespan=lifespan)


class _Proxy:
    def __init__(self, runs: Runs, upstream: Upstream) -> None:
        self._runs, self._upstream = runs, upstream

    async def handle(self, request: Request) -> Response:
        address = address_of(request.scope["raw_path"].decode("latin-1"), request.headers)
        if address.path.removeprefix("/v1").startswith("/earlycall/"):
            return await self._control(request, address)
        if "upgrade" in request.headers and request.headers["upgrade"].lower() == "websocket":
            return _error(426, "earlycall proxy speaks HTTP alone")  # On which Codex falls back to HTTP.
        try:
            body = await _body_of(request)
        except ClientDisconnect:
            return Response(status_code=400)
        headers, exchange = list(request.headers.raw), None
        if request.method == "POST" and (api := api_at(address.path)):
            exchange = await self._watch(api, address, request, body)
        if exchange and exchange.stop:
            return _final_message(exchange)
        if exchange:  # A compressed stream could not be read as it goes by.
            headers = [*(each for each in headers if each[0] != b"accept-encoding"), (b"accept-encoding", b"identity")]
        return await self._forward(request, address.path, headers, body, exchange)

    async def _watch(
        self, api: Api, address: Address, request: Request, body: bytes | AsyncIterator[bytes]
    ) -> Exchange | None:
        if address.key is None:
            self._runs.warn_once("a model call names no task, and goes unwatched: end the base URL with /task/ID")
            return None
        try:
            if not isinstance(body, bytes):
                raise InputError(f"it is over {MAX_BODY_BYTES >> 20} MiB")
            call = ApiCall(
                api, decoded(body, request.headers), request.headers, aside=address.path.endswith("/compact")
            )
            return await in_thread(partial(Exchange, self._runs, address.key, call))
        except Exception as error:  # The boundary that keeps every fault of ours away from the agent.
            cause = error if isinstance(error, EarlycallError) else type(error).__name__
            self._runs.warn_once(f"a model call of {address.key[0]} could not be read, and goes unwatched: {cause}")
            return None

    async def _forward(
        self,
        request: Request,
        path: str,
        headers: Headers,
        body: bytes | AsyncIterator[bytes],
        exchange: Exchange | None,
    ) -> Response:
        try:
            reply = await self._upstream.send(request.method, path, request.scope["query_string"], headers, body)
        except (InputError, httpx.InvalidURL) as error:
            failure = _error(400, str(error) if isinstance(error, InputError) else "the path is not valid")
        except (httpx.HTTPError, ClientDisconnect) as error:
            # Only its kind: the error's text can quote a header.
            cause = f"earlycall proxy got no answer from {self._upstream.url} ({type(error).__name__})"
            self._runs.warn_once(cause)
            failure = _error(502, cause)
        else:
            if exchange:
                exchange.begin(reply)
            return _Relay(reply, exchange)
        if exchange:
            await exchange.end()
        return failure

    async def _control(self, request: Request, address: Address) -> Response:
        action = address.path.rstrip("/").rpartition("/")[2]
        if "origin" in request.headers:
            return _error(403, "a web page may not steer earlycall proxy")
        try:
            if action == "health":
                return JSONResponse({"status": "ok"})
            if action == "batch":
                batch = await in_thread(self._runs.next_batch)
                return JSONResponse({"runs": [{"task_id": task, "rollout": rollout} for task, rollout in batch]})
            if action not in ("finish", "crash") or request.method != "POST" or address.key is None:
                return _error(404, "POST to /task/ID/earlycall/finish or /task/ID/earlycall/crash")
            return JSONResponse({"status": await in_thread(partial(self._runs.end, address.key, action == "crash"))})
        except EarlycallError as error:
            return _error(400 if isinstance(error, InputError) else 503, str(error))


class _Relay(StreamingResponse):
    """The upstream's reply, byte for byte and as it comes."""

    def __init__(self, reply: httpx.Response, exchange: Exchange | None) -> None:
        super().__init__(self._chunks(), reply.status_code)
        self.raw_headers, self._reply, self._exchange = end_to_end(reply.headers.raw), reply, exchange

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        broke_off, exchange = False, self._exchange
        try:
            with suppress(ClientDisconnect):
                await super().__call__(scope, receive, send)
        except httpx.HTTPError:  # Left unfinished, so that the agent sees a broken reply too.
            broke_off = True
        except asyncio.CancelledError:  # The proxy is stopping. With its call left open, the run counts as interrupted.
            exchange = None
            raise
        finally:
            await self._reply.aclose()
            if exchange:
                await exchange.cut_short(broke_off)

    async def _chunks(self) -> AsyncIterator[bytes]:
        async for chunk in self._reply.aiter_raw():
            # Noted before the agent has it: its next call, or its grade, may follow at once.
            if self._exchange and self._exchange.take(chunk):
                await self._exchange.end()
            yield chunk
        if self._exchange:
            await self._exchange.end()


async def _body_of(request: Request) -> bytes | AsyncIterator[bytes]:
    """One that is too large to hold, such as an uploaded file, is passed on in pieces."""
    chunks: list[bytes] = []
    stream, size = request.stream(), 0

    async def pieces() -> AsyncIterator[bytes]:
        yield b"".join(chunks)
        async for chunk in stream:
            yield chunk

    async for chunk in stream:
        chunks.append(chunk)
        if (size := size + len(chunk)) > MAX_BODY_BYTES:
            return pieces()
    return b"".join(chunks)


def _final_message(exchange: Exchange) -> Response:
    call, text = exchange.call, exchange.stop or ""
    if exchange.stops > MAX_STOPS:
        return _error(403, text)
    response = call.api.final(call.model, text)
    return (
        Response(call.api.stream(response), media_type="text/event-stream") if call.streams else JSONResponse(response)
    )


def _error(status: int, message: str) -> Response:
    """In a form that both OpenAI's and Anthropic's clients read."""
    return JSONResponse({"type": "error", "error": {"type": "earlycall_proxy", "message": message}}, status)


async def _end_idle_runs(runs: Runs) -> None:
    while True:
        await asyncio.sleep(min(runs.idle_seconds / 4, 5))
        with contained("idle runs were not ended"):
            await in_thread(runs.end_idle)
