"""Quick models to promote, and a process that stands for the end of a sweep."""

import os
import time

from earlycall.registry import Figures, Limits, log_predictor, open_store, promote
from earlycall.registry.aliases import RegisteredModel
from earlycall.stopping.predictor import Predictor
from earlycall.stopping.settings import Recipe

NAME = "earlycall-contest"
CONTENDERS = 3


def blank(seed):
    return Predictor(Recipe(name="paper", seed=seed), None, None, {}, {})


def by_seed(predictor):
    """A model saves its seed in per cent."""
    return Figures(halts=100, errors=2, steps_saved=predictor.recipe.seed / 100, distortion=0.3, overhead_ms=0.1)


def meet(folder, stage, seed):
    (folder / f"{stage}-{seed}").touch()
    deadline = time.monotonic() + 240
    while len(list(folder.glob(f"{stage}-*"))) < CONTENDERS:
        assert time.monotonic() < deadline, "another contender died"
        time.sleep(0.005)


def finish_a_sweep(uri, folder, seed):
    os.chdir(folder)
    os.environ["MLFLOW_TRACKING_URI"] = uri
    meet(folder, "started", seed)
    open_store()
    version = log_predictor(blank(seed), registered_name=NAME).registered_model_version
    set_alias = RegisteredModel.set_alias

    def slowly(model, alias, version):
        # The worse the model, the later its write lands: without the lock, the worst would end as champion.
        time.sleep((CONTENDERS - seed / 10) * 0.4 * (alias == "champion"))
        set_alias(model, alias, version)

    def measure(predictor):
        meet(folder, "measured", seed)
        return by_seed(predictor)

    RegisteredModel.set_alias = slowly
    promote(NAME, version, Limits(), measure)
