"""Runs the proxy under uvicorn."""

import ipaddress
import signal
import socket
import threading

import uvicorn

from earlycall.errors import InputError
from earlycall.harnesses.proxy.app import build_app
from earlycall.harnesses.proxy.runs import Runs
from earlycall.harnesses.proxy.upstream import Upstream

LOOPBACK = "127.0.0.1"
GRACE_SECONDS = 10


class ProxyServer:
    """It listens as soon as it is made, so an agent may be started before `run` is called."""

    def __init__(self, runs: Runs, upstream: Upstream, host: str = LOOPBACK, port: int = 0) -> None:
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._socket = socket.create_server((host, port), family=family, backlog=2048)
        except OSError as error:
            raise InputError(f"cannot listen on {host}:{port} ({error.strerror}): choose --host and --port") from None
        # A reply goes out in several writes, each of which would otherwise wait for the last to be acknowledged.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address, port = self._socket.getsockname()[:2]
        self.url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        self.is_local = ipaddress.ip_address(address).is_loopback
        if upstream.url.port == port and upstream.url.host in (address, "localhost"):
            self._socket.close()
            raise InputError("the upstream is this proxy's own address: give the model's API")
        config = uvicorn.Config(
            build_app(runs, upstream),
            ws="none",
            access_log=False,  # A URL can hold a key.
            log_config=None,
            log_level="critical",
            server_header=False,
            date_header=False,
            proxy_headers=False,
            timeout_keep_alive=600,
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        self._runs, self._server = runs, uvicorn.Server(config)

    def run(self) -> None:
        """Until `stop`, Ctrl-C or SIGTERM. Then it ends the open runs, and raises if any record is unwritten."""
        if threading.current_thread() is threading.main_thread():
            # uvicorn raises the signal again when it has shut down, which must not end the process just yet.
            for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(each, lambda *_: self.stop())
        try:
            self._server.run([self._socket])
        finally:
            self._socket.close()
            self._runs.close()

    def stop(self) -> None:
        self._server.should_exit = True
