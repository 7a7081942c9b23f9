"""Score an agent on a budget, catch a regression, and halt runs once their outcome is clear."""

from typing import TYPE_CHECKING

from earlycall.lazy import lazy_names

if TYPE_CHECKING:
    from earlycall.harnesses import LiveRun, Monitor
    from earlycall.planning import History, Plan
    from earlycall.serving import Client
    from earlycall.stopping.dataset import Dataset
    from earlycall.stopping.decision import Decision, Grade
    from earlycall.stopping.predictor import Predictor
    from earlycall.stopping.settings import Recipe
    from earlycall.stopping.training import fit_predictor
    from earlycall.trajectories.folder import BenchmarkFolder

__version__ = "0.2.0"
__all__ = [
    "BenchmarkFolder",
    "Client",
    "Dataset",
    "Decision",
    "Grade",
    "History",
    "LiveRun",
    "Monitor",
    "Plan",
    "Predictor",
    "Recipe",
    "fit_predictor",
]
__getattr__ = lazy_names(
    __name__,
    {
        "BenchmarkFolder": "earlycall.trajectories.folder",
        "Client": "earlycall.serving",
        "Dataset": "earlycall.stopping.dataset",
        "Decision": "earlycall.stopping.decision",
        "Grade": "earlycall.stopping.decision",
        "History": "earlycall.planning",
        "LiveRun": "earlycall.harnesses",
        "Monitor": "earlycall.harnesses",
        "Plan": "earlycall.planning",
        "Predictor": "earlycall.stopping.predictor",
        "Recipe": "earlycall.stopping.settings",
        "fit_predictor": "earlycall.stopping.training",
    },
)
