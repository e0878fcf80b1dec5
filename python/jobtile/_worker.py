"""What each rank of an `Executor`'s job runs: `python _worker.py FOLDER NUMBER`.

It reads `call-NUMBER` in the folder, and writes `result-NUMBER-RANK` there. It imports nothing of jobtile's.
"""

from __future__ import annotations

import os
import pickle
import sys
import traceback
from typing import Any


def _pickled(value: Any) -> bytes:
    import cloudpickle

    return bytes(cloudpickle.dumps(value))


def _pickled_error(error: BaseException) -> bytes:
    """An exception whose class cannot be rebuilt from its arguments travels as its text."""
    trace = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    try:
        pickle.loads(_pickled(error))
    except Exception:  # noqa: BLE001 (a class may raise anything while it is rebuilt)
        error = RuntimeError(f"{type(error).__name__}: {error}")
    print(trace, end="", file=sys.stderr)
    return _pickled((None, error, trace))


def main(folder: str, number: str) -> int:
    code = 0
    try:
        with open(os.path.join(folder, f"call-{number}"), "rb") as file:
            # The caller's modules must be found before its function can be read.
            sys.path[:] = pickle.load(file)
            function, arguments, keywords = pickle.load(file)
        result = _pickled((function(*arguments, **keywords), None, ""))
    except BaseException as error:  # noqa: BLE001 (the caller gets it)
        result = _pickled_error(error)
        code = 1
    path = os.path.join(folder, f"result-{number}-{os.environ['JOBTILE_RANK']}")
    with open(f"{path}.part", "wb") as output:
        output.write(result)
    os.replace(f"{path}.part", path)
    return code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
