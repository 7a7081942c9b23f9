"""Follows one live run, a step at a time."""

from collections.abc import Callable

from earlycall.features import RunState
from earlycall.stopping.decision import Action, Decision
from earlycall.stopping.prior import RunPrior
from earlycall.stopping.reasons import history_reason, trajectory_reason
from earlycall.stopping.rule import SUCCESS, LookResult, take_look
from earlycall.stopping.settings import Recipe
from earlycall.stopping.submodel import Submodel
from earlycall.trajectories.types import Step


class Watch:
    """A decision depends only on the steps added, not on how often one was asked for. One thread at a time."""

    def __init__(
        self,
        recipe: Recipe,
        model_id: str,
        submodel: Submodel,
        prior: RunPrior,
        state: RunState | None,
        record: Callable[[], tuple[int, int]] = lambda: (0, 0),
    ):
        """`record` gives how many earlier agents passed the task, and how many tried it."""
        self._recipe, self._model_id, self._submodel = recipe, model_id, submodel
        self._prior, self._state, self._record = prior, state, record
        self.steps = 0
        self._last_look = LookResult()
        self._decision: Decision | None = None

    def add(self, step: Step) -> None:
        if self._recipe.patience > 1 and self._is_look():
            self.decide()  # The streak needs every look.
        if self._state is not None:
            self._state.add(step)
        self.steps += 1
        self._decision = None

    def decide(self) -> Decision:
        if self._decision is None:
            self._decision = self._decide()
        return self._decision

    def _is_look(self) -> bool:
        past = self.steps - self._recipe.min_step
        return past == 0 or (past > 0 and past % self._recipe.stride == 0 and self._state is not None)

    def _decide(self) -> Decision:
        prior, look = self._prior, self._is_look()
        if not look and self._state is not None and self._recipe.stride > 1:
            return Decision(step=self.steps, model=self._model_id, evidence=prior.evidence)
        logits = (0.0, 0.0) if self._state is None else self._submodel.logits_now(self._state)
        result = take_look(prior.rule, self._last_look, *logits, self.steps == self._recipe.min_step)
        if look:
            self._last_look = result
        p_success, p_failure, halt = result.p_success, result.p_failure, look and result.halts
        evidence = {**prior.evidence, "shift": result.shift} if prior.evidence else {}
        if halt and prior.expected_steps:
            # A run that has outlived the mean is not nearly over: lengths have a long tail.
            evidence["remaining_steps"] = max(prior.expected_steps - self.steps, 0.4 * prior.expected_steps)
        return Decision(
            action=Action.HALT if halt else Action.CONTINUE,
            predicted=result.call == SUCCESS if halt else None,
            p_success=p_success,
            p_failure=p_failure,
            step=self.steps,
            model=self._model_id,
            reasons=self._reasons(result.call == SUCCESS, p_success, p_failure) if halt else (),
            audit_rate=prior.rule.audit_rate,
            evidence=evidence,
        )

    def _reasons(self, success: bool, p_success: float, p_failure: float) -> tuple[str, ...]:
        prior, state, reasons = self._prior, self._state, []
        if prior.logit is not None and prior.known:
            reasons.append(history_reason(prior.logit, self._record(), prior.grades > 0, with_chance=state is None))
        if state is not None:
            reasons.append(trajectory_reason(self.steps, success, p_success if success else p_failure))
            reasons.extend(state.observations(success)[:3] if self.steps else ())
        return tuple(reasons)
