"""Interchangeable models behind one protocol. Each is imported only when it is asked for."""

from importlib.metadata import EntryPoint, entry_points

from earlycall.backbones.protocol import Backbone, Examples, Inputs
from earlycall.errors import InputError

__all__ = ["Backbone", "Examples", "Inputs", "backbone_class", "backbone_names"]

ENTRY_POINT_GROUP = "earlycall.backbones"
BUILT_IN = {
    "lightgbm": "earlycall.backbones.boosting:LightGBMBackbone",
    "logistic": "earlycall.backbones.logistic:LogisticBackbone",
    "mlp": "earlycall.backbones.mlp:MLPBackbone",
    "judge": "earlycall.backbones.judge:JudgeBackbone",
}


def backbone_names() -> list[str]:
    """The built-in backbones, then those that installed packages offer."""
    return [*BUILT_IN, *sorted(entry_points(group=ENTRY_POINT_GROUP).names - BUILT_IN.keys())]


def backbone_class(name: str) -> type[Backbone]:
    return backbone_entry_point(name).load()


def backbone_entry_point(name: str) -> EntryPoint:
    if name in BUILT_IN:
        return EntryPoint(name, BUILT_IN[name], ENTRY_POINT_GROUP)
    for entry_point in entry_points(group=ENTRY_POINT_GROUP, name=name):
        return entry_point
    raise InputError(
        f"there is no backbone called {name!r}: choose {', '.join(backbone_names())}, or install its package"
    )
