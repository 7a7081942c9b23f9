"""The MLflow model. MLflow copies this file into each logged model, and runs it to load one."""

import os

from mlflow.models import set_model
from mlflow.pyfunc import PythonModel, PythonModelContext

from earlycall.errors import InputError
from earlycall.serving.cache import MAX_RUNS, WatchCache
from earlycall.serving.scoring_server import guard_scoring_server
from earlycall.serving.service import Service
from earlycall.serving.wire import Reply, Request
from earlycall.stopping.predictor import Predictor


class EarlycallModel(PythonModel):
    # The hints give the signature. MLflow's check of them would fail a whole request for one bad item, and quote it.
    _skip_type_hint_validation = True

    def load_context(self, context: PythonModelContext) -> None:
        runs = os.environ.get("EARLYCALL_CACHE_RUNS", "").strip() or str(MAX_RUNS)
        if not runs.isdecimal():
            raise InputError("EARLYCALL_CACHE_RUNS must be a whole number; 0 turns the cache off")
        self._service = Service(Predictor.load(context.artifacts["predictor"]), WatchCache(int(runs)))
        self._service.warm_up()
        guard_scoring_server()

    def predict(self, model_input: list[Request]) -> list[Reply]:  # type: ignore[override]
        return self._service.answer(model_input)


set_model(EarlycallModel())
