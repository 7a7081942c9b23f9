"""Follows one live run, a step at a time."""

from earlycall.backbones.protocol import Inputs
from earlycall.features import RunState
from earlycall.history.ability import sigmoid
from earlycall.stopping.decision import Action, Decision
from earlycall.stopping.prior import RunPrior
from earlycall.stopping.rule import SUCCESS, LookResult, take_look
from earlycall.stopping.settings import Recipe
from earlycall.stopping.submodel import Submodel
from earlycall.trajectories.types import Step


class Watch:
    """A decision depends only on the steps added, not on how often one was asked for. One thread at a time."""

    def __init__(self, recipe: Recipe, model_id: str, submodel: Submodel, prior: RunPrior, state: RunState | None):
        self._recipe, self._model_id, self._submodel = recipe, model_id, submodel
        self._prior, self._state = prior, state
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

    def _logits(self) -> tuple[float, float]:
        state, submodel = self._state, self._submodel
        if state is None:
            return 0.0, 0.0
        texts = [state.view()] if submodel.backbones[0].reads_text else []
        success, failure = submodel.logits(Inputs(state.vector()[None, submodel.columns], texts))[0].tolist()
        return success, failure

    def _decide(self) -> Decision:
        prior, look = self._prior, self._is_look()
        if not look and self._state is not None and self._recipe.stride > 1:
            return Decision(step=self.steps, model=self._model_id, evidence=prior.evidence)
        result = take_look(prior.rule, self._last_look, *self._logits(), self.steps == self._recipe.min_step)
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
        prior, reasons = self._prior, []
        if prior.logit is not None and prior.known:
            source = "Other agents' results on this task" + (" and this agent's grades" if prior.grades else "")
            reasons.append(f"{source} put the chance of success at {sigmoid(prior.logit):.0%}.")
        if self._state is not None:
            outcome, chance = ("success", p_success) if success else ("failure", p_failure)
            seen = f"After {self.steps} steps" if self.steps else "With what the task itself shows,"
            reasons.append(f"{seen} the chance of {outcome} is {chance:.0%}.")
            reasons.extend(self._state.observations(success)[:3] if self.steps else ())
        return tuple(reasons)
