"""The LLM path against `transformers serve`. A model this small proves the plumbing, and nothing about quality."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from earlycall.experience import EET, Chat, Endpoint, LLMConfidence, LLMDistiller, Retriever, Thresholds, build_base
from earlycall.trajectories.simulate import write_simulated_benchmark
from tests.experience.test_mini import CHECK, FIX, SUBMIT, resolves, run, text_model

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

pytestmark = pytest.mark.skipif(
    not os.environ.get("EARLYCALL_TEST_LLM"), reason="set EARLYCALL_TEST_LLM=1 to download and serve a small model"
)


@pytest.fixture
def chat():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    program = Path(sys.executable).with_name("transformers")
    with subprocess.Popen([program, "serve", MODEL, "--host", "127.0.0.1", "--port", str(port)]) as server:
        try:
            for _ in range(600):
                assert server.poll() is None, "the server did not start"
                with suppress(httpx.TransportError):
                    httpx.get(f"http://127.0.0.1:{port}/health")
                    break
                time.sleep(1)
            yield Chat(Endpoint(model=MODEL, base_url=f"http://127.0.0.1:{port}/v1", max_tokens=32, timeout=300))
        finally:
            server.terminate()


def test_a_real_model_distils_a_base_and_its_score_submits_a_patch(chat, repository, tmp_path):
    bench = write_simulated_benchmark(tmp_path / "bench", agents=1, tasks=4)
    report = build_base(bench, tmp_path / "base", LLMDistiller(chat, max_characters=1200))
    assert report.base.records and report.spend.input_tokens > 0

    # The model's scores mean nothing, so any at all may submit.
    eet = EET(LLMConfidence(chat, max_characters=2400), Thresholds(tau_sim=0, tau_gen=0), Retriever(report.base))
    issue = f"add is wrong too. {report.base.records[0].abstract}"
    agent, result = run(text_model([("", FIX), ("", CHECK), ("", SUBMIT)]), repository, eet, issue)
    print(report.base.records, report.skipped, agent.stop.scores)
    assert agent.match and agent.stop.spend.output_tokens > 0
    assert result["exit_status"] == "EarlycallSubmit"
    assert resolves(result["submission"], repository)
