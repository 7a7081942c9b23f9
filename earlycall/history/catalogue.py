"""The built-in histories, and whom they come from. `earlycall histories save --parameters-only` fits them."""

from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).parent / "builtin"


class Credit(NamedTuple):
    table: str
    """The name of the table that the parameters were fitted to."""
    source: str
    licence: str


_OPENHANDS = "github.com/OpenHands/openhands-index-results @ 3015ac6", "MIT (stated in its README)"
_PSYCHOMETRICS = "github.com/dariakryvosheieva/agent-psychometrics @ 62851ff", "MIT"

BUILT_IN = {
    "swe-bench-verified": Credit("swe-bench-verified-openhands", *_OPENHANDS),
    "swe-bench-verified-leaderboard": Credit("swe-bench-verified-leaderboard", *_PSYCHOMETRICS),
    "swe-bench-multimodal": Credit("swe-bench-multimodal", *_OPENHANDS),
    "swe-bench-pro": Credit("swe-bench-pro", *_PSYCHOMETRICS),
    "terminal-bench-2": Credit("terminal-bench-2", *_PSYCHOMETRICS),
    "gaia": Credit("gaia", *_OPENHANDS),
    "gso": Credit("gso", "github.com/gso-bench/gso-experiments @ 3a690f3", "MIT"),
    "agentdojo": Credit("agentdojo", "github.com/sequrity-ai/agentdojo @ 7ee80b4", "MIT"),
}


def built_in_file(name: str) -> Path | None:
    """Takes a history's name or its table's, in any letter case."""
    wanted = name.strip().lower().replace("_", "-")
    found = [known for known, credit in BUILT_IN.items() if wanted in (known, credit.table)]
    return FOLDER / f"{found[0]}.json" if found else None
