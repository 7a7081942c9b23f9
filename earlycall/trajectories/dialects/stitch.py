"""Rebuilds a run from a log of its model calls, each of which repeats some or all of the conversation."""

from earlycall.trajectories.dialects.chat import Chat, replies_in


def add_call(run: list[Chat], request: list[Chat], response: Chat) -> None:
    """Add what the request has that the run lacks, and then the response."""
    run.extend(request[_new_from(run, request) :])
    run.append(response)


def opening_of(messages: list[Chat]) -> str:
    return next((message["content"] for message in messages if message["role"] == "user"), "")


def starts_again(run: list[Chat], request: list[Chat]) -> bool:
    """Whether a request opens another rollout, rather than going on with this one or repeating its first call."""
    is_opening = not replies_in(request) and len(request) <= 2 and opening_of(request) == opening_of(run)
    return is_opening and len(replies_in(run)) > 1


def _new_from(run: list[Chat], request: list[Chat]) -> int:
    known = replies_in(run)
    if not known:
        return 0
    places = [place for place, message in enumerate(request) if message["role"] == "assistant"]
    # An agent in a loop repeats itself, so the place where an unshortened request has the last reply is tried first.
    for place in [*places[len(known) - 1 : len(known)], *reversed(places)]:
        if gist(request[place]) == gist(known[-1]):
            return place + 1
    if len(places) > len(known):  # The log skips calls, and the harness has reworded the replies.
        return places[len(known) - 1] + 1
    # The last reply was dropped or summarised away. What follows the request's own last reply is new, if unseen.
    start = places[-1] + 1 if places else 0
    seen = {message["content"] for message in run}
    while start < len(request) and len(places) < len(known) and request[start]["content"] in seen:
        start += 1
    return start


def gist(message: Chat) -> tuple[str, list[tuple[str, str]]]:
    functions = [call["function"] for call in message.get("tool_calls", ())]
    return message["content"].strip(), [(f["name"], "".join(f["arguments"].split())) for f in functions]
