"""The milestone stop: after an edit or a test run, submit the patch if confidence is high."""

from collections.abc import Callable
from dataclasses import replace

from earlycall.experience.base import Experience
from earlycall.experience.confidence import MILESTONE_REQUEST, Attempt, Confidence, ConfidenceSource
from earlycall.experience.settings import Thresholds
from earlycall.experience.spend import Spend
from earlycall.experience.transcript import is_milestone
from earlycall.stopping.decision import Action, Decision
from earlycall.trajectories.types import Prefix, Step


class MilestoneStop:
    """Follows one run. It answers continue or submit, never halt: what it stops is graded for real.

    Call `after_step` when a step's feedback is in. If `request` is then set, show it to the agent, and call
    `after_reply` with the agent's next reply before running that reply's actions. On submit, `patch` holds the patch.
    """

    def __init__(
        self,
        task_id: str,
        issue: str,
        source: ConfidenceSource,
        read_patch: Callable[[], str],
        *,
        thresholds: Thresholds | None = None,
        experience: Experience | None = None,
        prompt: str | None = None,
    ) -> None:
        self.request: str | None = None
        self.patch = ""
        self.scores: list[tuple[int, Confidence]] = []
        """Each assessment, with the number of steps taken by then."""
        self._issue, self._source, self._read_patch, self._experience = issue, source, read_patch, experience
        self._tau_gen = (thresholds or Thresholds()).tau_gen
        self._prefix = Prefix(task_id, issue if prompt is None else prompt)

    @property
    def spend(self) -> Spend:
        """What the scores cost."""
        return sum((confidence.spend for _, confidence in self.scores), Spend())

    def after_step(self, step: Step) -> Decision:
        self._prefix = replace(self._prefix, steps=(*self._prefix.steps, step))
        self.request = None
        if self._tau_gen < 100 and is_milestone(step):
            self.patch = self._read_patch()
            if self.patch.strip():  # With nothing to submit, no score is worth paying for.
                if not self._source.asks_agent:
                    return self._decide(self._prefix)
                self.request = MILESTONE_REQUEST
        return Decision(step=len(self._prefix.steps))

    def after_reply(self, reply: str) -> Decision:
        if self.request is None:
            return Decision(step=len(self._prefix.steps))
        self.request = None
        return self._decide(replace(self._prefix, steps=(*self._prefix.steps, Step(thought=reply))))

    def _decide(self, prefix: Prefix) -> Decision:
        confidence = self._source.assess(Attempt(self._issue, prefix, self.patch, self._experience))
        self.scores.append((len(prefix.steps), confidence))
        score = confidence.score
        submit = score is not None and score > self._tau_gen
        return Decision(
            action=Action.SUBMIT if submit else Action.CONTINUE,
            p_success=None if score is None else score / 100,
            step=len(prefix.steps),
            model=self._source.name,
            error=confidence.error,
            reasons=(f"confidence {score:.1f} is above {self._tau_gen:g}",) if submit else (),
        )
