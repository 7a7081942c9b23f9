"""One name for each method, in every table and plot."""

from earlycall.stopping.settings import NO_BACKBONE, Recipe

_NAMES = {
    "default": "default recipe",
    "paper": "paper recipe",
    "history": "history alone",
    "step-cap": "step cap",
    "repeated-action": "repeated action",
    "random-subset": "random subset",
    "regression": "subset with regression",
    "stratified": "stratified sample",
    "planner": "planner, history alone",
    "planner-with-halts": "planner, with halts",
}


def method_name(key: str) -> str:
    """`key` is a baseline's, or what `method_key` gives."""
    return _NAMES.get(key, key)


def method_key(recipe: Recipe) -> str:
    """Of a recipe's threshold halts."""
    return "history" if recipe.backbone == NO_BACKBONE else recipe.name
