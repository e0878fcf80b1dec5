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


def _candidates() -> list[str]:
    """The paths at which pip may have put the command."""
    paths = []
    for distribution in metadata.distributions(name="jobtile"):
        for file in distribution.files or ():
            if file.name == "jobtile":
                paths.append(str(file.locate()))
    # `pip install --target` moves the commands after it has listed them.
    target = os.path.dirname(os.path.dirname(__file__))
    paths.append(os.path.join(target, "bin", "jobtile"))
    return paths


@functools.cache
def program() -> str:
    """Finds the command, and names it to the library. Its directory need not be on PATH, as in a notebook's kernel."""
    for candidate in _candidates():
        if os.path.isfile(candidate):
            path = os.path.realpath(candidate)
            _native.use_program(path)
            return path
    return "jobtile"


def run(arguments: Sequence[str]) -> int:
    """Runs the command. Ctrl-C reaches it too, and it is left the time to end its ranks."""
    with subprocess.Popen([program(), *arguments]) as child:
        try:
            return child.wait()
        except KeyboardInterrupt:
            child.terminate()
            child.wait()
            raise
