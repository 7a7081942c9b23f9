"""A proxy that only forwards, on the same libraries as `earlycall proxy`: `python passthrough.py UPSTREAM`."""

import socket
import sys

import httpx
import uvicorn
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import StreamingResponse
from starlette.routing import Route


def main(upstream: str) -> None:
    transport = httpx.AsyncHTTPTransport()

    async def forward(request: Request) -> StreamingResponse:
        url, body = upstream + request.url.path, await request.body()
        reply = await transport.handle_async_request(
            httpx.Request("POST", url, headers=request.headers.raw, content=body)
        )
        return StreamingResponse(
            reply.aiter_raw(), reply.status_code, reply.headers, background=BackgroundTask(reply.aclose)
        )

    app = Starlette(routes=[Route("/{path:path}", forward, methods=["POST"])])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        uvicorn.Server(uvicorn.Config(app, ws="none", access_log=False, log_level="error")).run([listener])


if __name__ == "__main__":
    main(sys.argv[1])
