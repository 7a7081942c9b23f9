"""Model packaging, the promotion gate, and the aliases that it moves."""

from earlycall.registry.figures import BudgetFigures, Figures, Gain, chance_distortion
from earlycall.registry.limits import Limits
from earlycall.registry.packaging import load_predictor, log_predictor, save_pyfunc
from earlycall.registry.promotion import Verdict, force, limits_of, promote, promote_as_measured, rollback
from earlycall.registry.store import open_store

__all__ = [
    "BudgetFigures",
    "Figures",
    "Gain",
    "Limits",
    "Verdict",
    "chance_distortion",
    "force",
    "limits_of",
    "load_predictor",
    "log_predictor",
    "open_store",
    "promote",
    "promote_as_measured",
    "rollback",
    "save_pyfunc",
]
