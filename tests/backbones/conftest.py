import pytest

from tests.backbones.cases import tiny_qwen


@pytest.fixture(scope="session")
def qwen(tmp_path_factory):
    return tiny_qwen(tmp_path_factory.mktemp("qwen"))
