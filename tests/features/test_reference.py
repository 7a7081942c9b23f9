import shlex
from dataclasses import replace

import pytest

from earlycall.trajectories.types import Step
from tests.features.steps import NEW, OLD, PATCH, PATH, REFERENCE, call, edit, features, shell, state_after

ENVELOPE = (
    f"*** Begin Patch\n*** Update File: repo/{PATH}\n@@\n     check_currency(items)\n-{OLD}\n+{NEW}\n*** End Patch"
)
SCRIPT = f'''path = "{PATH}"
with open(path) as f:
    text = f.read()
old = """{OLD}"""
new = """{NEW}"""
print("Replacing the total")
with open(path, "w") as f:
    f.write(text.replace(old, new))
'''
WRITE_SCRIPT = shell(f"cat > fix.py <<'EOF'\n{SCRIPT}EOF")
UNSEEN = call("file_change", {"changes": [{"path": f"/repo/{PATH}", "kind": "update"}]}, "completed")
FIX, WRONG = edit(OLD, NEW), edit(OLD, "    return 0")
RESTORE = shell(f"git checkout {PATH}")


def listing(line):
    lines = ["def cart_total(cart):", "    items = cart.active_items()", "    check_currency(items)", line]
    lines += ["def cart_weight(cart):", "    return sum(item.weight for item in cart.items)"]
    return shell(f"nl -ba {PATH}", "\n".join(f"{number:6}\t{text}" for number, text in enumerate(lines, 9)))


WAYS_TO_FIX = {
    "editor": [FIX],
    "other spacing and comments": [edit(OLD, "# Fixed.\n" + NEW.replace(" * ", "*") + "  # per order")],
    "part of a line": [edit("sum(item.price for item in items)", NEW.split("return ")[1])],
    "two edits": [edit("item.price", "item.price * item.quantity"), edit(NEW.replace("round_money(", "")[:-1], NEW)],
    "apply_patch tool": [call("apply_patch", {"input": ENVELOPE})],
    "apply_patch in a shell": [shell("bash -lc " + shlex.quote(f"apply_patch <<'P'\n{ENVELOPE}\nP"))],
    "git apply": [shell(f"git apply <<'EOF'\n{PATCH}EOF")],
    "patch file": [shell(f"cat > fix.patch <<'EOF'\n{PATCH}EOF"), shell("patch -p1 < fix.patch")],
    "sed substitution": [shell(f"cd shop/cart && sed -i 's|^{OLD.replace('.', chr(92) + '.')}$|{NEW}|' totals.py")],
    "sed by line number": [shell(f"sed -i '12c\\\n{NEW}' {PATH}")],
    "sed whole line": [shell(f"sed -i '12s/.*/{NEW}/' {PATH}")],
    "sed from a file": [shell(f"echo '{NEW}' > /tmp/line"), shell(f"sed -i -e '12r /tmp/line' -e '12d' {PATH}")],
    "inline script": [shell(f"python3 - <<'PY'\n{SCRIPT}PY")],
    "saved script": [WRITE_SCRIPT, shell("python fix.py")],
    "script run again": [WRITE_SCRIPT, shell("python fix.py"), RESTORE, shell("python fix.py")],
    "text action": [Step(f"Fix.\n```bash\nsed -i '12c {NEW}' {PATH}\n```", (), ("",))],
    "unseen, then a diff": [UNSEEN, shell("git diff", PATCH)],
    "unseen, then a listing": [listing(OLD), UNSEEN, listing(NEW)],
    "a diff corrects the record": [WRONG, shell("git diff HEAD", PATCH)],
    "after an abandoned attempt": [WRONG, edit("    return 0", NEW)],
    "after an undo": [WRONG, call("editor", {"command": "undo_edit", "path": PATH}), FIX],
    "from a backup": [FIX, shell(f"cp {PATH} /tmp/good.py"), RESTORE, shell(f"cp /tmp/good.py {PATH}")],
    "debugging removed": [FIX, shell(f"sed -i '11a print(\"DEBUG\", items)' {PATH}"), shell(f"sed -i /DEBUG/d {PATH}")],
    "beside scratch, tests and notes": [
        shell("echo 'x = 1' > totals.py; echo 'y = 1' > try_it.py; sed -i s/y/z/ try_it.py; echo Done >> NEWS.md"),
        edit("assert a", "assert b", "tests/test_totals.py"),
        FIX,
    ],
}


@pytest.mark.parametrize("way", WAYS_TO_FIX)
def test_every_way_of_making_the_gold_edit_matches_it(way):
    values = features(*WAYS_TO_FIX[way])
    ones = ("same_patch", "added_recall", "added_precision", "removed_recall", "novel_word_recall", "patch_similarity")
    assert {name: values[name] for name in ones} == dict.fromkeys(ones, 1)
    assert (values["gold_files_edited"], values["hunks_touched"], values["functions_touched"]) == (1, 1, 1)
    assert (values["other_files_edited"], values["extra_lines"], values["edits_unseen"]) == (0, 0, 0)


@pytest.mark.parametrize(
    "steps",
    [
        [],
        [edit(OLD, NEW, feedback="Error: the text was not found")],
        [FIX, RESTORE],
        [FIX, shell("git reset --hard")],
        [WRITE_SCRIPT],
        [shell("git show HEAD", PATCH), shell("git diff HEAD~1", PATCH)],
        [shell(f"cat > reproduce.py <<'EOF'\n{NEW}\nEOF")],
        [Step(f"I would write {NEW} in {PATH}")],
    ],
)
def test_what_leaves_the_source_alone_earns_nothing(steps):
    values = features(*steps)
    assert (values["gold_files_edited"], values["added_recall"], values["patch_similarity"]) == (0, 0, 0)


def test_closer_edits_score_higher():
    close = edit(OLD, "    return sum(item.price * item.quantity for item in items)")
    wrong, near, exact = (features(step) for step in (WRONG, close, FIX))
    for name in ("gram_recall", "novel_word_recall", "patch_similarity", "latest_edit_similarity"):
        assert wrong[name] < near[name] < exact[name]
    assert (near["novel_word_recall"], near["unprompted_word_recall"], near["novel_words_in_prompt"]) == (0.5, 0, 0.5)


def test_an_edit_elsewhere_in_the_source():
    values = features(edit("x = 1", "x = 2", "shop/cart/items.py"), FIX)
    assert (values["other_files_edited"], values["file_precision"], values["added_precision"]) == (1, 0.5, 0.5)


def test_an_unseen_edit_is_neither_a_match_nor_a_miss():
    values = features(UNSEEN)
    assert (values["edits_unseen"], values["gold_files_edited"], values["added_recall"]) == (1, 1, 0.5)


def test_a_diff_does_not_charge_the_run_with_the_environments_changes():
    assert features(FIX, shell("git diff", PATCH + PATCH.replace(PATH, "setup.py")))["same_patch"] == 1


def test_the_graders_tests_count_by_their_latest_result():
    failing = shell(
        "pytest", "FAILED tests/test_totals.py::test_quantity[2]\nFAIL: test_empty_cart (totals.TotalTests)"
    )
    before = features(failing)
    assert (before["target_tests_failing"], before["target_tests_passing"]) == (1, 0)
    assert before["other_tests_failing"] > 0
    after = features(failing, shell("pytest -k test_quantity", "1 passed"))
    assert (after["target_tests_failing"], after["target_tests_passing"], after["other_tests_failing"]) == (0, 1, 0)


def test_mentions():
    values = features(shell(f"grep -n cart_total /repo/{PATH}", "round_money"), shell("cat other/totals.py"))
    assert (values["action_files_share"], values["last_action_files_share"], values["thought_files_share"]) == (1, 0, 0)
    assert (values["action_symbols_hits"], values["feedback_symbols_hits"]) == (1, 1)
    # The feedback has one distinct word, and the gold symbols are cart_total, cart_weight, round_money and quantity.
    assert values["feedback_symbols_jaccard"] == 1 / 4


def test_a_task_with_an_empty_reference_or_none():
    assert features(FIX, reference=replace(REFERENCE, patch=""))["other_files_edited"] == 1
    assert features(FIX, reference=None)["has_reference"] == 0


def test_observations_point_one_way():
    good = state_after([FIX, shell("pytest", "4 passed")])
    assert good.observations(True)[0] == "its edits equal the reference solution"
    assert good.observations(False) == []
    stuck = state_after([shell("pytest", "2 failed")] * 3, reference=None)
    assert stuck.observations(True) == []
    assert stuck.observations(False)[:2] == [
        "it repeated one action 3 times with the same result",
        "its latest test run had 2 failures",
    ]
