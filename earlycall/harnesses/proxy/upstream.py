"""The one server that the proxy talks to."""

from collections.abc import AsyncIterator, Iterable
from urllib.parse import unquote

import httpx

from earlycall.errors import InputError

Headers = list[tuple[bytes, bytes]]

# The agent's own timeouts govern a model call. These only free what an agent has long given up on.
TIMEOUT = httpx.Timeout(3600, connect=30)
_ONE_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer transfer-encoding "
    b"upgrade expect host".split()
)


class Upstream:
    """A bare transport: it follows no redirect, keeps no cookie, adds no header and logs no URL."""

    def __init__(self, url: str) -> None:
        try:
            self.url = httpx.URL(url.strip())
        except httpx.InvalidURL as error:
            raise InputError("the upstream is not a valid URL") from error
        if self.url.scheme not in ("http", "https") or not self.url.host:
            raise InputError("the upstream must look like https://api.anthropic.com")
        if self.url.userinfo or self.url.query:
            raise InputError("the upstream must have no password or query: the agent's own are passed on")
        self._root = self.url.raw_path.rstrip(b"/")
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=64, keepalive_expiry=4)
        self._transport = httpx.AsyncHTTPTransport(limits=limits)

    async def send(
        self, method: str, path: str, query: bytes, headers: Headers, body: bytes | AsyncIterator[bytes]
    ) -> httpx.Response:
        """Returns once the headers have come. `path` is as the agent wrote it, still percent-encoded."""
        if not path.startswith("/") or ".." in unquote(path).replace("\\", "/").split("/"):
            raise InputError("the path must stay under the upstream's")
        # OpenAI's base URLs end in /v1, so both the agent's and the upstream's may.
        root = self._root.removesuffix(b"/v1") if path.startswith("/v1/") else self._root
        url = self.url.copy_with(raw_path=root + path.encode("latin-1") + (b"?" + query if query else b""))
        kept = [(name, value) for name, value in end_to_end(headers) if not name.startswith(b"x-earlycall-")]
        request = httpx.Request(method, url, headers=kept, content=body, extensions={"timeout": TIMEOUT.as_dict()})
        return await self._transport.handle_async_request(request)

    async def close(self) -> None:
        await self._transport.aclose()


def end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    return [(name.lower(), value) for name, value in headers if name.lower() not in _ONE_HOP]
