"""The reference family's main part: how close the run's edits come to the gold patch, and how its tests fare."""

import re
from math import log1p

from earlycall.features.actions import MAX_CHARACTERS
from earlycall.features.gold import Gold
from earlycall.features.reading import Reading
from earlycall.features.tokens import PROMPT_CHARACTERS, clip
from earlycall.features.types import RUN_KINDS, ActionKind, Column
from earlycall.features.workspace import Workspace

_SIMILARITIES = (
    "added_recall added_precision added_f1 removed_recall removed_precision word_recall word_precision "
    "novel_word_recall unprompted_word_recall tested_word_recall new_name_recall gram_recall gram_precision "
    "novel_gram_recall removed_gram_recall patch_similarity best_patch_similarity latest_edit_similarity "
    "best_edit_similarity hunks_touched functions_touched"
)
_GOLD = "gold_files gold_hunks gold_added gold_removed gold_novel_words gold_new_names gold_unprompted_words"
_PORTABLE = {
    1: _SIMILARITIES + " gold_files_edited any_gold_file_edited all_gold_files_edited file_precision "
    "gold_files_viewed all_added_matched same_patch target_tests_passing novel_words_in_prompt added_in_prompt "
    "gold_file_in_prompt gold_weight_edited",
    -1: "other_files_edited other_edits gold_files_missed hunks_missed added_unmatched novel_words_unmatched "
    f"extra_lines similarity_lost size_gap target_tests_failing other_tests_failing {_GOLD}",
    0: "size_ratio gold_edits edits_unseen edits_at_hunks",
}
_LOCAL = "has_reference gold_failing_tests gold_passing_tests first_gold_edit since_gold_edit gold_test_files_edited"
COLUMNS = (
    *(Column(name, direction, True) for direction, names in _PORTABLE.items() for name in names.split()),
    *(Column(name) for name in _LOCAL.split()),
)
UNKNOWN = 0.5
"""Stands for a similarity while the log shows that a gold file was edited but not how. 0 would claim a miss."""

_TEST_MENTION = re.compile(r"test\w++")
_FAILED = re.compile(r"FAIL|ERROR|^_{3,} | [FE]$")
_PASSED = re.compile(r"PASS| ok\b")


class Overlap:
    """`values` holds the columns, in order. Counts of lines, words and tests are log(1 + count)."""

    def __init__(self, prompt: str, gold: Gold) -> None:
        task = clip(prompt, 4 * PROMPT_CHARACTERS) + "\n" + clip(gold.problem_statement, 4 * PROMPT_CHARACTERS)
        unprompted = frozenset(word for word in gold.novel_words if word not in task)
        squeezed = "".join(task.split()).replace('"', "").replace("'", "")
        self._gold, self._workspace = gold, Workspace(gold, unprompted)
        self._viewed: set[str] = set()
        self._passing: set[str] = set()
        self._failing: set[str] = set()
        self._broken: set[str] = set()
        self._steps = 0
        self.values: dict[str, float] = dict.fromkeys((column.name for column in COLUMNS), 0.0)
        self.values.update(
            has_reference=1,
            gold_files=len(gold.files),
            gold_hunks=len(gold.places),
            gold_added=log1p(len(gold.added)),
            gold_removed=log1p(len(gold.removed)),
            gold_novel_words=log1p(len(gold.novel_words)),
            gold_new_names=log1p(len(gold.new_names)),
            gold_unprompted_words=log1p(len(unprompted)),
            gold_failing_tests=log1p(gold.test_counts[0]),
            gold_passing_tests=log1p(gold.test_counts[1]),
            novel_words_in_prompt=1 - len(unprompted) / max(len(gold.novel_words), 1),
            added_in_prompt=sum("".join(line) in squeezed for line in gold.added) / max(len(gold.added), 1),
            gold_file_in_prompt=any("/".join(path.split("/")[-2:]) in task for path in gold.files),
        )
        self._measure_files()
        self._measure_content()

    def add(self, reading: Reading) -> None:
        values, workspace = self.values, self._workspace
        self._steps += 1
        gold_edits, changed = workspace.gold_edits, False
        shown = None
        for action, answer in zip(reading.actions, reading.answers, strict=True):
            for edit in () if answer.rejected else action.edits:
                if edit.mode != "run" or not answer.is_error or len(action.edits) > 1:
                    workspace.edit(edit)
                    changed = True
            if action.diff != "none" and answer is not shown:  # Several actions may share one answer.
                is_cut = len(answer.text) > MAX_CHARACTERS or "truncat" in answer.text or "elided" in answer.text
                workspace.show_diff(answer.text[:MAX_CHARACTERS], action.diff == "whole" and not is_cut)
                changed, shown = True, answer
            if ActionKind.VIEW in action.kinds and not answer.is_error:
                for path in filter(None, map(workspace.gold_file, action.targets)):
                    self._viewed.add(path)
                    if len(action.targets) == 1:
                        changed |= workspace.show_file(path, answer.text)
        if workspace.gold_edits > gold_edits:
            values["first_gold_edit"], values["since_gold_edit"] = values["first_gold_edit"] or self._steps, 0
        else:
            values["since_gold_edit"] += 1
        if changed:
            self._viewed |= workspace.gold_files
            self._measure_files()
            self._measure_content()
        values["gold_files_viewed"] = len(self._viewed) / max(len(self._gold.files), 1)
        if not RUN_KINDS.isdisjoint(reading.kinds):
            self._add_tests(reading)

    def _measure_files(self) -> None:
        gold, workspace = self._gold, self._workspace
        right, other = len(workspace.gold_files), len(workspace.other_files)
        self.values.update(
            gold_files_edited=right / max(len(gold.files), 1),
            gold_weight_edited=sum(gold.file_weights[path] for path in workspace.gold_files)
            / (gold.file_weights.total() or 1),
            edits_at_hunks=workspace.placed_edits / max(workspace.gold_edits + workspace.other_edits, 1),
            any_gold_file_edited=right > 0,
            all_gold_files_edited=right == len(gold.files) > 0,
            gold_files_missed=len(gold.files) - right,
            other_files_edited=other,
            file_precision=right / max(right + other, 1),
            gold_edits=workspace.gold_edits,
            other_edits=workspace.other_edits,
            gold_test_files_edited=len(workspace.gold_test_files),
        )

    def _measure_content(self) -> None:
        values, gold, workspace, changes = self.values, self._gold, self._workspace, self._workspace.changes
        added, removed, similarity = changes.added, changes.removed, changes.similarity()
        # A patch that only removes, only adds, or has no new word, is judged by the nearest measure that it has.
        gram_recall = changes.grams.recall(changes.removed_grams.recall())
        word_recall = changes.words.recall(gram_recall)
        novel_recall = changes.novel_words.recall(word_recall)
        recall, precision = added.recall(removed.recall()), added.precision(removed.precision())
        size, gold_size = added.size + removed.size, len(gold.added) + len(gold.removed)
        ratio = log1p(size) - log1p(gold_size)
        best = max(similarity, 0 if values["edits_unseen"] else values["best_patch_similarity"])
        values.update(
            added_recall=recall,
            added_precision=precision,
            added_f1=2 * recall * precision / (recall + precision or 1),
            removed_recall=removed.recall(len(workspace.places) / max(len(gold.places), 1)),
            removed_precision=removed.precision(float(size > 0 and not gold.removed)),
            word_recall=word_recall,
            word_precision=changes.words.precision(precision),
            novel_word_recall=novel_recall,
            unprompted_word_recall=changes.unprompted_words.recall(novel_recall),
            tested_word_recall=changes.tested_words.recall(novel_recall),
            new_name_recall=changes.new_names.recall(novel_recall),
            gram_recall=gram_recall,
            gram_precision=changes.grams.precision(precision),
            novel_gram_recall=changes.novel_grams.recall(gram_recall),
            removed_gram_recall=changes.removed_grams.recall(gram_recall),
            patch_similarity=similarity,
            best_patch_similarity=best,
            similarity_lost=best - similarity,
            latest_edit_similarity=workspace.latest_similarity,
            best_edit_similarity=workspace.best_similarity,
            hunks_touched=len(workspace.places) / max(len(gold.places), 1),
            hunks_missed=len(gold.places) - len(workspace.places),
            functions_touched=len(workspace.names) / len(gold.names) if gold.names else bool(workspace.places),
            all_added_matched=recall == 1,
            same_patch=size == gold_size == added.found + removed.found > 0,
            added_unmatched=log1p(len(gold.added) - added.found),
            novel_words_unmatched=log1p(len(gold.novel_words) - changes.novel_words.found),
            extra_lines=log1p(size - added.found - removed.found),
            size_ratio=ratio,
            size_gap=abs(ratio),
            edits_unseen=not size and not workspace.unseen.isdisjoint(gold.files),
        )
        if values["edits_unseen"]:
            guess = UNKNOWN * values["gold_files_edited"]
            values.update(dict.fromkeys(_SIMILARITIES.split(), guess))
            values.update(
                hunks_missed=(1 - guess) * len(gold.places),
                added_unmatched=log1p((1 - guess) * len(gold.added)),
                novel_words_unmatched=log1p((1 - guess) * len(gold.novel_words)),
                similarity_lost=0,
                size_ratio=0,
                size_gap=UNKNOWN,
            )

    def _add_tests(self, reading: Reading) -> None:
        """The latest result seen for each test that the grader will run."""
        gold, text = self._gold, reading.feedback_text
        all_passed = any(part.tests_passed for part in reading.feedback) and not any(
            part.is_error for part in reading.feedback
        )
        if all_passed:
            self._broken.clear()
            for name in gold.failing_tests.intersection(_TEST_MENTION.findall(reading.action_text)):
                self._failing.discard(name)
                self._passing.add(name)
        for line in text.split("\n") if "test" in text else ():
            for name in _TEST_MENTION.findall(line) if "test" in line else ():
                target = name in gold.failing_tests
                if not target and name not in gold.passing_tests:
                    continue
                if _FAILED.search(line):
                    self._passing.discard(name)
                    (self._failing if target else self._broken).add(name)
                elif _PASSED.search(line):
                    (self._failing if target else self._broken).discard(name)
                    if target:
                        self._passing.add(name)
        self.values["target_tests_passing"] = len(self._passing) / max(len(gold.failing_tests), 1)
        self.values["target_tests_failing"] = len(self._failing) / max(len(gold.failing_tests), 1)
        self.values["other_tests_failing"] = log1p(len(self._broken))
