"""Reading the JSON that users store, within stated limits."""

import json
from typing import Any

from miopy.errors import MiopyError
from miopy.problems import Backward, Problem
from miopy.problems.backward import operator_of
from miopy.solvers.registry import load_plugins

MAX_JSON_BYTES = 1 << 16


def parse(text: str | bytes, what: str) -> dict[str, Any]:
    if not isinstance(text, str | bytes):
        raise MiopyError(f"{what}: expected JSON as str or bytes, got {type(text).__name__}")
    if len(text) > MAX_JSON_BYTES:
        raise MiopyError(f"{what}: expected at most {MAX_JSON_BYTES} bytes, got {len(text)}")
    try:
        data = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except RecursionError:
        raise MiopyError(f"{what}: the JSON is nested too deeply") from None
    except ValueError as error:
        raise MiopyError(f"{what}: expected JSON: {error}") from None
    if not isinstance(data, dict):
        raise MiopyError(f"{what}: expected a JSON object, got {type(data).__name__}")
    return data


def problem_from_data(data: Any) -> Problem:
    load_plugins()
    if isinstance(data, dict) and data.get("op") == Backward.op:
        return Backward.model_validate(data)
    try:
        operator = operator_of(data)
    except ValueError as error:
        raise MiopyError(str(error)) from None
    return operator.model_validate(data)


def problem_from_json(text: str | bytes) -> Problem:
    """The problem, of whichever class, that `model_dump_json` wrote."""
    return problem_from_data(parse(text, "problem"))
