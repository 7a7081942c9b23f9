"""Answers requests with a predictor. It never raises, since MLflow would send back the request or a stack trace."""

import logging
from itertools import islice, pairwise
from typing import Any

from earlycall.errors import InputError
from earlycall.serving.cache import Digests, WatchCache
from earlycall.serving.wire import EXAMPLE, Allowance, parse_grades, parse_inputs, parse_item, reply_item
from earlycall.stopping.decision import Decision
from earlycall.stopping.predictor import Predictor
from earlycall.trajectories.messages import split_messages, step_bounds, to_step

logger = logging.getLogger(__name__)


class Service:
    def __init__(self, predictor: Predictor, cache: WatchCache) -> None:
        self._predictor, self._cache = predictor, cache

    def warm_up(self) -> None:
        """Compiles every path now, so that no run waits for it, and a model that cannot decide fails to start."""
        predictor = self._predictor
        prompt, steps = split_messages(EXAMPLE["messages"])
        known = predictor.history.tasks if predictor.history else ()
        tasks = [EXAMPLE["task_id"], *islice(known, 1), *islice(predictor.references, 1)]
        grades = parse_grades([{"task_id": task, "resolved": True} for task in tasks])
        for task in tasks:
            watch = predictor.start(task, prompt, grades)
            for step in steps:
                watch.add(step)
            watch.decide()

    def answer(self, inputs: Any) -> list[Any]:
        allowance = Allowance()
        try:
            decisions = [self._decide_or_refuse(raw, allowance) for raw in parse_inputs(inputs)]
        except InputError as error:
            decisions = [self._refusal(str(error))]
        return [reply_item(decision) for decision in decisions]

    def _decide_or_refuse(self, raw: Any, allowance: Allowance) -> Decision:
        try:
            return self._decide(raw, allowance)
        except InputError as error:
            return self._refusal(str(error))
        except OverflowError:
            # Python's JSON parser accepts whole numbers that no float can hold.
            return self._refusal("a number in this input is too large")
        except Exception as error:  # The boundary with the network: the details go to the log alone.
            logger.exception("A decision failed")
            return self._refusal(f"the model failed on this input ({type(error).__name__}): see the server's log")

    def _decide(self, raw: Any, allowance: Allowance) -> Decision:
        item = parse_item(raw)
        messages = item.messages
        counts = {"messages": len(messages), "grades": len(item.grades)}
        allowance.check(**counts)
        bounds = step_bounds(messages)
        digests = Digests.of(item, bounds, allowance)
        allowance.take(**counts, bytes=digests.size)

        watch = self._cache.take(digests)
        if watch is None:
            prompt, _ = split_messages(messages[: bounds[0]])
            watch = self._predictor.start(item.task_id, prompt, parse_grades(item.grades))
        for start, end in pairwise(bounds[watch.steps :]):
            try:
                watch.add(to_step(messages[start:end]))
            except InputError as error:
                raise InputError(f"step {watch.steps + 1}: {error}") from error
        decision = watch.decide()
        self._cache.put(digests, watch)
        return decision

    def _refusal(self, cause: str) -> Decision:
        return Decision(model=self._predictor.model_id, error=cause)
