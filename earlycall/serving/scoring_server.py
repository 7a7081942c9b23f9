"""MLflow's server parses a request before the model sees it, and answers a bare 500 when its parser gives up."""

import json
import sys
from typing import Any

from mlflow.pyfunc import scoring_server

from earlycall.errors import InputError
from earlycall.trajectories.json_text import check_nesting


def guard_scoring_server() -> None:
    """Answer such a request with a 400 that names the cause. It changes only a process that is MLflow's server."""
    if f"{scoring_server.__name__}.app" not in sys.modules:
        return
    invocations = scoring_server.invocations

    def guarded(data: bytes, *others: Any) -> scoring_server.InvocationsResponse:
        try:
            check_nesting(data)
            return invocations(data, *others)
        except InputError as error:
            return _refusal(str(error))
        except RecursionError:  # Text in UTF-16 can pass the check.
            return _refusal("the JSON is nested too deeply")
        except ValueError as error:
            return _refusal(f"the request cannot be read: {error}")

    scoring_server.invocations = guarded  # type: ignore[assignment]


def _refusal(cause: str) -> scoring_server.InvocationsResponse:
    body = json.dumps({"error_code": "BAD_REQUEST", "message": cause})
    return scoring_server.InvocationsResponse(response=body, status=400, mimetype="application/json")
