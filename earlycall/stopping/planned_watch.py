"""Follows one live run that a plan asked for."""

from collections.abc import Callable

import numpy as np

from earlycall.features import RunState
from earlycall.stopping.decision import Decision, RunTerms
from earlycall.stopping.odds import Looks, TermColumns
from earlycall.stopping.reasons import draw_reasons, record_reason
from earlycall.stopping.submodel import Submodel
from earlycall.stopping.usage import priced, step_sizes, usage_table
from earlycall.trajectories.types import Step


class PlannedWatch:
    """Gives chances of going on, and never a halt. With no `state`, the model has no odds and every run goes on.

    A decision depends only on the steps added, not on how often one was asked for. One thread at a time.
    """

    def __init__(
        self,
        model_id: str,
        submodel: Submodel,
        terms: RunTerms,
        prompt: str,
        state: RunState | None,
        record: Callable[[], tuple[int, int]],
    ) -> None:
        self._model_id, self._submodel, self._state, self._record = model_id, submodel, state, record
        self._terms, self._prompt_length = TermColumns.of([terms]), len(prompt)
        self._draw_steps = submodel.odds.steps if state else ()
        self._sizes: list[tuple[float, ...]] = []
        self._looks: list[tuple[float, float, float]] = []
        self._decision: Decision | None = None
        self.steps = 0

    def add(self, step: Step) -> None:
        if self._state and self.steps < self._draw_steps[-1]:
            self._look()  # Later chances allow for the earlier ones.
            self._state.add(step)
            self._sizes.append(step_sizes(step))
        self.steps += 1
        self._decision = None

    def decide(self) -> Decision:
        if self._decision is None:
            self._decision = self._decide()
        return self._decision

    def _look(self) -> None:
        if self._state and self.steps in self._draw_steps[len(self._looks) :]:
            success, failure = self._submodel.logits_now(self._state)
            dollars = np.append(0, priced(usage_table(self._prompt_length, self._sizes)[0])[0])
            self._looks.append(((success - failure) / 2, dollars.sum(), dollars[-1]))

    def _decide(self) -> Decision:
        state, odds = self._state, self._submodel.odds
        if state is None or self.steps not in self._draw_steps:
            return Decision(step=self.steps, model=self._model_id)
        self._look()
        looks = Looks(np.ones((1, len(self._looks)), bool), *np.array(self._looks).T[:, None])
        go_on, expected, to_come = (float(table[0, -1]) for table in odds.chances(looks, self._terms))
        seen = Decision(p_success=expected, p_failure=1 - expected, step=self.steps, model=self._model_id)
        if go_on == 1:
            return seen
        passed, tried = self._record()
        reasons = [f"{record_reason(passed, tried, 2 * passed > tried)}."] if tried else []
        reasons += draw_reasons(self.steps, expected, to_come, go_on)
        reasons += state.observations(expected > 0.5)[:2] if self.steps else []
        return seen.model_copy(update={"go_on": go_on, "expected_reward": expected, "reasons": tuple(reasons)})
