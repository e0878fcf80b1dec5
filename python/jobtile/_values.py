"""Python's values as those of a job file."""

from __future__ import annotations

import json
import math
import numbers
import os
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any

from jobtile._handle import Handle


def plain(value: Any) -> Any:
    """In the types that JSON has."""
    if value is None or isinstance(value, (str, bool)):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    if isinstance(value, (os.PathLike, bytes)):
        return os.fsdecode(value)
    if isinstance(value, timedelta):
        return f"{math.ceil(value.total_seconds())}s"
    if isinstance(value, datetime):
        return value.astimezone().isoformat()
    if isinstance(value, Handle):
        return value.id
    if isinstance(value, Mapping):
        return {str(key): plain(own) for key, own in value.items() if own is not None}
    if isinstance(value, Iterable):
        return [plain(item) for item in value]
    raise TypeError(f"a job cannot hold a value of the type {type(value).__name__}")


def toml(value: Any) -> str:
    """A plain value on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{toml(key)} = {toml(own)}" for key, own in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
