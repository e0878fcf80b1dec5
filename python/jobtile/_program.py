"""The `jobtile` command that came with this module. Jobs run it as their shim."""

from __future__ import annotations

import functools
import os
import subprocess
from collections.abc import Sequence
from importlib import metadata
from typing import Union

from jobtile import _native

PathLike = Union[str, "os.PathLike[str]"]


@functools.cache
def program() -> str:
    """Its folder need not be on PATH, as in a notebook's kernel."""
    files = [file for found in metadata.distributions(name="jobtile") for file in found.files or ()]
    paths = [str(file.locate()) for file in files if file.name == "jobtile"]
    # `pip install --target` moves the commands after it has listed them.
    paths.append(os.path.join(os.path.dirname(os.path.dirname(__file__)), "bin", "jobtile"))
    path = next((os.path.realpath(path) for path in paths if os.path.isfile(path)), None)
    if path:
        _native.use_program(path)
    return path or "jobtile"


def run(arguments: Sequence[str]) -> int:
    """Ctrl-C reaches the command too, which is left the time to end its ranks."""
    with subprocess.Popen([program(), *arguments]) as child:
        try:
            return child.wait()
        except KeyboardInterrupt:
            child.terminate()
            child.wait()
            raise
