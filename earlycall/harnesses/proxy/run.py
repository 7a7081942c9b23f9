"""One run behind the proxy: its conversation, and its place in the monitor. Nobody says when it begins or ends."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from earlycall.errors import EarlycallError
from earlycall.harnesses.containment import contained
from earlycall.harnesses.live_run import LiveRun
from earlycall.harnesses.marks import stop_message
from earlycall.harnesses.monitor import Monitor
from earlycall.harnesses.proxy.apis import Json
from earlycall.harnesses.proxy.calls import ApiCall
from earlycall.harnesses.proxy.conversation import Conversation, Turn
from earlycall.harnesses.proxy.prices import TokenPrices
from earlycall.ledger.entry import PROXY, Entry, RunKey, Status
from earlycall.stopping.decision import Action
from earlycall.trajectories.dialects.chat import amount, billed, dig


class ProxiedRun:
    def __init__(self, monitor: Monitor, key: RunKey, prices: TokenPrices, warn_once: Callable[[str], None]) -> None:
        self.key, self._monitor, self._prices, self._warn_once = key, monitor, prices, warn_once
        self.last_seen, self.stops = time.monotonic(), 0
        self._lock = threading.RLock()
        self._conversation: Conversation | None = None
        self._live: LiveRun | None = None
        self._going, self._calls_open = False, 0
        self._stop: str | None = None
        self._fault: str | None = None
        """Why its latest step got no reply."""

    @property
    def is_open(self) -> bool:
        return self._conversation is not None

    def is_idle(self, seconds: float) -> bool:
        return not self._calls_open and time.monotonic() - self.last_seen > seconds

    def admit(self, call: ApiCall, may_be_main: bool) -> tuple[Turn | None, str | None]:
        """The call's turn, if it may be a step, and the final message, if the run is to stop."""
        with self._lock:
            turn, stop = (None, self._stop) if self._stop else self._admit(call, may_be_main)
            self.stops = self.stops + 1 if stop else 0
            self._calls_open += not stop
            return turn, stop

    def note_reply(
        self, call: ApiCall, turn: Turn | None, response: Json | None, dollars: float | None, fault: str | None
    ) -> None:
        """Called once for each call that was let through."""
        with self._lock, contained(f"a reply to {self.key[0]} was not counted"):
            self._calls_open, self.last_seen = self._calls_open - 1, time.monotonic()
            if turn:
                self._fault = fault
            if response is None or self._conversation is None:
                return
            reply, marks = call.reply_in(response)
            if usage := self._priced(call, reply.get("usage"), response, dollars):
                reply["usage"] = usage
            if self._conversation.answer(turn, reply, marks):
                self._finish("final message")
            self._count_side_cost()

    def end(self, ending: str, *, crashed: bool = False) -> None:
        """A later call is placed by what the ledger then holds."""
        with self._lock:
            self._finish(ending, crashed)
            self._conversation = self._live = None

    def end_if_idle(self, seconds: float) -> None:
        with self._lock:
            if self.is_idle(seconds):
                self.end("idle")

    def close(self) -> None:
        """When the proxy stops. A run that is waiting for its model has not finished."""
        with self._lock:
            if self._calls_open and self._going and self._live and self._conversation:
                self._live.interrupt(self._conversation.so_far())
                self._going = False
        self.end("the proxy stopped")

    def _admit(self, call: ApiCall, may_be_main: bool) -> tuple[Turn | None, str | None]:
        anew = False
        if self._conversation is None:
            entry = self._stored()
            if entry and entry.call and entry.status in (Status.HALTED, Status.SUBMITTED):
                self._stop = stop_message(entry.call)
                return None, self._stop
            self._conversation = self._earlier(entry)
            is_main = may_be_main and not self._conversation.is_aside(call)
            anew = entry is None or (is_main and _begins(call))
        elif self._conversation.starts_again(call) or (not self._live and may_be_main and _begins(call)):
            self._give_up()
            anew = True
        if anew:
            self._conversation, self._fault = Conversation(), None
        turn = self._conversation.place(call)
        if (anew or turn) and not self._going:
            self._live = self._begin(anew)
            self._going = self._live is not None
        if self._live is None:
            self._conversation = None if anew or turn else self._conversation
            return None, None
        if not self._live.skipped and not (turn and (may_be_main or self._conversation.messages)):
            return turn, None
        self._count_side_cost()
        decision = self._live.decide([*self._conversation.messages, *(turn.lead if turn else ())])
        if decision.action is Action.CONTINUE:
            return turn, None
        stop, self._going = stop_message(decision), False
        if self._live.skipped:  # A later batch may ask for it.
            self._conversation = self._live = None
            with suppress(EarlycallError):
                if self.key not in self._monitor.expected():
                    self._warn_once(
                        f"{self.key[0]} (rollout {self.key[1]}) is not in the plan, so it is always skipped"
                    )
        else:
            self._stop = stop
        return None, stop

    def _begin(self, anew: bool) -> LiveRun | None:
        entry = self._stored()
        if entry and entry.resolved is not None and not (anew and self._monitor.is_planned):
            self._warn_once(f"{self.key[0]} has its grade, so its calls go unwatched: name another rollout")
            return None
        if anew and entry and entry.status is Status.FINISHED and entry.steps and entry.resolved is None:
            self._warn_once(f"{self.key[0]} began again, which replaces a finished run: give a repeat its own rollout")
        return (None if anew else self._monitor.resume(*self.key)) or self._monitor.start(*self.key, source=PROXY)

    def _finish(self, ending: str, crashed: bool = False) -> None:
        if self._going and self._live and self._conversation:
            messages = self._conversation.so_far()
            self._count_side_cost()
            self._live.finish(messages, ending=self._fault or ending, crashed=crashed or bool(self._fault))
            self._going = False

    def _give_up(self) -> None:
        """The harness has begun the task again, so this attempt did not finish."""
        self._finish("the harness began the task again", crashed=True)

    def _count_side_cost(self) -> None:
        if self._live and self._conversation and (dollars := self._conversation.take_side_dollars()):
            # Writing an ended run again would wipe out a grade that it has been given since.
            stored = None if self._going else self._stored()
            if stored is None or stored.resolved is None:
                self._live.add_cost(dollars)

    def _priced(self, call: ApiCall, usage: Json | None, response: Json, dollars: float | None) -> Json | None:
        if usage and "cost" in usage:
            return usage
        if usage and (dollars is None or not math.isfinite(dollars)):
            writes = amount(dig(response, "usage", "cache_creation_input_tokens")) or 0
            dollars = self._prices.dollars(call.model, usage, writes)
            if dollars is None and self._prices:
                self._warn_once(f"no --price fits the model {call.model[:100]!r}, so its dollars are not counted")
        return (usage or {}) | (billed(cost=dollars) or {})

    def _stored(self) -> Entry | None:
        with suppress(EarlycallError):
            return self._monitor.ledger.entry(self.key)
        return None

    def _earlier(self, entry: Entry | None) -> Conversation:
        """The run as it was before a long pause, or before the proxy was started again."""
        if entry is None:
            return Conversation()
        usage = [
            billed(each.input_tokens, each.cached_tokens, each.output_tokens, each.cost_usd) if each else None
            for each in entry.usage
        ]
        with suppress(EarlycallError):
            return Conversation(self._monitor.ledger.messages(self.key) or (), usage)
        return Conversation((), usage)


def _begins(call: ApiCall) -> bool:
    return call.fresh and not call.compacted
