"""The client against servers that are down, slow or wrong."""

import asyncio
import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from earlycall.errors import InputError
from earlycall.serving import Client
from earlycall.stopping.decision import Action, Grade

HALT = {"action": "halt", "predicted": True, "p_success": 0.97, "step": 0, "model": "m"}
MESSAGES = [{"role": "user", "content": "hunter2"}]


@contextmanager
def serving(respond):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            with suppress(ConnectionError):
                respond(self)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def send(handler, body, status=200):
    handler.send_response(status)
    handler.end_headers()
    handler.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())


def trouble(respond, **options):
    with serving(respond) as address, Client(address, **options) as client:
        decision = client.decide("task", MESSAGES)
    assert decision.action == Action.CONTINUE and decision.predicted is None and "hunter2" not in decision.error
    return decision.error


@pytest.mark.parametrize("form", ["{}", "http://{}/", " HTTP://{}/invocations/ "])
def test_a_request_as_the_server_sees_it(form):
    seen = []

    def respond(handler):
        seen.append((handler.path, handler.headers["authorization"], handler.body))
        send(handler, {"predictions": [{**HALT, "a_field_of_a_later_release": 1}]})

    with serving(respond) as address, Client(form.format(address), headers={"Authorization": "Bearer t"}) as client:
        assert client.decide("task", MESSAGES, [Grade(task_id="a", resolved=False)]).action == Action.HALT
    item = {"task_id": "task", "messages": MESSAGES, "grades": [{"task_id": "a", "resolved": False}]}
    assert seen == [("/invocations", "Bearer t", {"inputs": [item]})]


@pytest.mark.parametrize(
    "body",
    [
        b"<html>",
        b"\xff\xfe\xfd",
        [],
        {"predictions": [0.3]},
        {"predictions": [{}]},
        {"predictions": [HALT, HALT]},
        {"predictions": [{**HALT, "predicted": None}]},
        {"predictions": [{**HALT, "error": "oops"}]},
        {"predictions": [{**HALT, "action": "submit"}]},
        {"predictions": [{**HALT, "p_success": float("nan")}]},
    ],
)
def test_a_wrong_reply_never_halts_a_run(body):
    assert "not an earlycall model's" in trouble(lambda handler: send(handler, body))


def test_an_error_page_is_not_quoted():
    assert "HTTP status 400" in trouble(lambda handler: send(handler, handler.body, 400))


def test_an_endless_reply_is_cut_off():
    assert "too long" in trouble(lambda handler: send(handler, b" " * 2**21))


def test_a_silent_or_trickling_server_times_out():
    def trickle(handler):
        send(handler, b"")
        for _ in range(50):
            handler.wfile.write(b" ")
            time.sleep(0.05)

    for respond in (lambda handler: time.sleep(1), trickle):
        assert "did not answer within 0.3 s" in trouble(respond, timeout=0.3)


def test_a_dropped_connection_is_tried_once_more():
    calls = []

    def drop_the_first(handler):
        calls.append(handler)
        if len(calls) > 1:
            send(handler, {"predictions": [HALT]})

    with serving(drop_the_first) as address, Client(address) as client:
        assert client.decide("task", MESSAGES).action == Action.HALT
    calls.clear()
    assert "failed" in trouble(calls.append) and len(calls) == 2


def test_a_password_in_the_url_is_sent_and_not_logged(caplog):
    seen = []

    def respond(handler):
        seen.append(handler.headers["authorization"])
        send(handler, {"predictions": [HALT]})

    caplog.set_level("INFO", "httpx")  # The harnesses turn this logger down when they load.
    with serving(respond) as address, caplog.at_level("INFO"), Client(f"http://me:hunter%402@{address}") as client:
        client.decide("task", [])
    assert seen == ["Basic bWU6aHVudGVyQDI="]
    assert address in caplog.text and "hunter" not in caplog.text


def test_a_down_server_is_named_without_its_password():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        with Client(f"http://me:hunter2@{address}") as client:
            error = asyncio.run(client.decide_async("task", [])).error
    assert f"cannot reach http://{address}" in error and "hunter2" not in error


def test_what_cannot_be_sent_is_an_error_and_not_an_exception():
    with serving(lambda handler: send(handler, {"predictions": [HALT]})) as address:
        with Client(address) as client:
            assert "not plain JSON" in client.decide("task", [{"content": object()}]).error
            assert "the limit is" in client.decide("task", [{"content": "x" * 2**25}]).error
        assert client.decide("task", []).error and asyncio.run(client.decide_async("task", [])).error


def test_a_proxy_in_the_environment_is_not_used_for_loopback(monkeypatch):
    with serving(lambda handler: send(handler, b"", 502)) as proxy:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", f"http://{proxy}")
        with serving(lambda handler: send(handler, {"predictions": [HALT]})) as address, Client(address) as client:
            assert client.decide("task", []).error is None


@pytest.mark.parametrize("url", ["", "ftp://127.0.0.1", "http://127.0.0.1:port"])
def test_a_bad_url_is_refused_at_once(url):
    with pytest.raises(InputError, match="URL"):
        Client(url)


def test_the_client_is_light():
    script = "import sys, earlycall.serving.client; print(*{'mlflow', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
