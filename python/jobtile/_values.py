"""Python's values as those of a job file."""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any

from jobtile._handle import Handle


def plain(value: Any) -> Any:
    """Converts a value to the types that JSON has. A mapping loses its keys whose value is `None`."""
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
        return {str(key): plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, Iterable):
        return [plain(item) for item in value]
    raise TypeError(f"a job cannot hold a value of the type {type(value).__name__}")
