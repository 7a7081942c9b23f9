"""Small hand-written steps and a reference solution for the feature tests."""

import json

import numpy as np

from earlycall.features import FeatureLayer
from earlycall.trajectories.types import Reference, Step, ToolCall

PATH = "shop/cart/totals.py"
OLD = "    return sum(item.price for item in items)"
NEW = "    return round_money(sum(item.price * item.quantity for item in items))"
PATCH = f"""diff --git a/{PATH} b/{PATH}
--- a/{PATH}
+++ b/{PATH}
@@ -10,5 +10,6 @@ def cart_total(cart):
     items = cart.active_items()
     check_currency(items)
-{OLD}
+    # Each item counts as often as it was ordered.
+{NEW}
 def cart_weight(cart):
     return sum(item.weight for item in cart.items)
"""
REFERENCE = Reference(
    "shop-1",
    PATCH,
    fail_to_pass=("tests/test_totals.py::test_quantity[2]",),
    pass_to_pass=("test_empty_cart (totals.TotalTests)",),
    problem_statement="The total ignores the quantity.",
)


def call(name, arguments, feedback="", thought=""):
    return Step(thought, (ToolCall(name, json.dumps(arguments)),), (feedback,))


def shell(command, feedback=""):
    return call("bash", {"command": command}, feedback)


def edit(old, new, path=f"/repo/{PATH}", feedback="Edited."):
    return call("edit", {"file_path": path, "old_string": old, "new_string": new}, feedback)


def state_after(steps, reference=REFERENCE):
    state = FeatureLayer(("behaviour", "reference")).start("Fix the total.", reference)
    for step in steps:
        state.add(step)
    return state


def features(*steps, reference=REFERENCE):
    vector = state_after(steps, reference).vector()
    assert np.isfinite(vector).all()
    return dict(zip(FeatureLayer(("behaviour", "reference")).names, vector.tolist(), strict=True))
