"""Follows one live run, a step at a time."""

from earlycall.backbones.protocol import Inputs
from earlycall.features import RunState
from earlycall.stopping.ability import sigmoid
from earlycall.stopping.channel import Channel
from earlycall.stopping.decision import Action, Decision
from earlycall.stopping.outlook import Outlook
from earlycall.stopping.rule import NO_CALL, SUCCESS, extend_streak
from earlycall.stopping.settings import Recipe
from earlycall.trajectories.types import Step


class Watch:
    """A decision depends only on the steps added, not on how often one was asked for. One thread at a time."""

    def __init__(self, recipe: Recipe, model_id: str, channel: Channel, outlook: Outlook, state: RunState | None):
        self._recipe, self._model_id, self._channel = recipe, model_id, channel
        self._outlook, self._state = outlook, state
        self.steps = 0
        self._streak, self._previous = 0, NO_CALL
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
        state, channel = self._state, self._channel
        if state is None:
            return 0.0, 0.0
        texts = [state.view()] if channel.backbones[0].reads_text else []
        success, failure = channel.logits(Inputs(state.vector()[None, channel.columns], texts))[0].tolist()
        return success, failure

    def _decide(self) -> Decision:
        outlook, look = self._outlook, self._is_look()
        if not look and self._state is not None and self._recipe.stride > 1:
            return Decision(step=self.steps, model=self._model_id, evidence=outlook.evidence)
        success, failure = self._logits()
        first_look = outlook.logit is not None and self.steps == self._recipe.min_step
        p_success, p_failure, current = outlook.judge(success, failure, first_look)
        if look:
            self._streak, self._previous = extend_streak(self._streak, self._previous, current), current
        halt = look and self._streak >= (1 if first_look else self._recipe.patience)
        evidence = {**outlook.evidence, "shift": (success - failure) / 2} if outlook.evidence else {}
        if halt and outlook.expected_steps:
            # A run that has outlived the mean is not nearly over: lengths have a long tail.
            evidence["remaining_steps"] = max(outlook.expected_steps - self.steps, 0.4 * outlook.expected_steps)
        return Decision(
            action=Action.HALT if halt else Action.CONTINUE,
            predicted=current == SUCCESS if halt else None,
            p_success=p_success,
            p_failure=p_failure,
            step=self.steps,
            model=self._model_id,
            reasons=self._reasons(current == SUCCESS, p_success, p_failure) if halt else (),
            audit_rate=outlook.audit_rate,
            evidence=evidence,
        )

    def _reasons(self, success: bool, p_success: float, p_failure: float) -> tuple[str, ...]:
        outlook, reasons = self._outlook, []
        if outlook.logit is not None and outlook.known:
            source = "Other agents' results on this task" + (" and this agent's grades" if outlook.grades else "")
            reasons.append(f"{source} put the chance of success at {sigmoid(outlook.logit):.0%}.")
        if self._state is not None:
            outcome, chance = ("success", p_success) if success else ("failure", p_failure)
            seen = f"After {self.steps} steps" if self.steps else "With what the task itself shows,"
            reasons.append(f"{seen} the chance of {outcome} is {chance:.0%}.")
            reasons.extend(self._state.observations(success)[:3] if self.steps else ())
        return tuple(reasons)
