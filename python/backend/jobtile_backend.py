"""Builds the wheel with maturin, after putting the `jobtile` command where maturin takes it along.

`JOBTILE_PROGRAM` names a command that is built already, such as the static one.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import maturin
from maturin import build_sdist, get_requires_for_build_sdist, get_requires_for_build_wheel

__all__ = ["build_sdist", "build_wheel", "get_requires_for_build_sdist", "get_requires_for_build_wheel"]

DATA = Path("jobtile._native.data")


def built_program() -> str:
    """Builds the command with cargo, and returns its path."""
    if not shutil.which("cargo"):
        raise SystemExit("building jobtile from its source needs Rust's cargo; the wheel needs none")
    command = ["cargo", "build", "--locked", "--package=jobtile-cli", "--release"]
    lines = subprocess.check_output([*command, "--message-format=json-render-diagnostics"]).splitlines()
    for line in lines:
        executable = json.loads(line).get("executable")
        if executable:
            return str(executable)
    raise SystemExit("cargo built no executable")


def build_wheel(
    wheel_directory: str, config_settings: dict[str, Any] | None = None, metadata_directory: str | None = None
) -> str:
    settings = dict(config_settings or {})
    program = os.environ.get("JOBTILE_PROGRAM") or built_program()
    settings["maturin.build-args"] = f"--locked --profile release {settings.get('maturin.build-args', '')}"
    (DATA / "scripts").mkdir(parents=True, exist_ok=True)
    try:
        shutil.copy(program, DATA / "scripts/jobtile")
        return str(maturin.build_wheel(wheel_directory, settings, metadata_directory))
    finally:
        shutil.rmtree(DATA)
