"""Model packaging, the promotion gate, and the aliases that it moves."""

from earlycall.registry.gate import Figures, Limits, chance_distortion
from earlycall.registry.packaging import load_predictor, log_predictor, save_pyfunc
from earlycall.registry.promotion import Verdict, force, promote, promote_as_measured, rollback
from earlycall.registry.store import open_store

__all__ = [
    "Figures",
    "Limits",
    "Verdict",
    "chance_distortion",
    "force",
    "load_predictor",
    "log_predictor",
    "open_store",
    "promote",
    "promote_as_measured",
    "rollback",
    "save_pyfunc",
]
