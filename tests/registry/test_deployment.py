"""What can be checked of the image and of the project's environments with no Docker and no network."""

import tomllib
from pathlib import Path

import mlflow
import pytest
from mlflow.models.flavor_backend_registry import get_flavor_backend
from mlflow.utils.environment import _PythonEnv
from packaging.requirements import Requirement

from earlycall.registry import load_predictor, log_predictor, save_pyfunc

ROOT = Path(__file__).parents[2]


def dockerfile(uri, folder):
    get_flavor_backend(uri, docker_build=True, env_manager=None).generate_dockerfile(uri, str(folder))
    return (folder / "Dockerfile").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("logged", [True, False])
def test_the_image_of_a_lightgbm_model_has_libgomp(store, tmp_path, logged):
    predictor, uri = load_predictor(ROOT / "tests/stored/model-v1/default-lightgbm"), str(tmp_path / "model")
    if logged:
        uri = log_predictor(predictor, registered_name=None).model_uri
    else:
        save_pyfunc(predictor, uri)
    assert "apt-get install -y --no-install-recommends libgomp1" in dockerfile(uri, tmp_path / "image")
    assert mlflow.lightgbm.load_model(uri).num_trees() > 0
    assert mlflow.models.get_model_info(uri).metadata["backbone"] == "lightgbm"


def test_uv_and_virtualenv_are_given_only_what_pip_can_install():
    environment = _PythonEnv.from_conda_yaml(ROOT / "conda.yaml")
    assert {Requirement(line).name for line in environment.build_dependencies} == {"pip"}
    (project,) = environment.dependencies
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert "judge" in Requirement(project.replace(".", "earlycall", 1)).extras <= extras.keys()
