#!/usr/bin/env python3
"""Checks the rules of the layout that the compiler cannot hold, from the text of the Rust source.

- No modules of a crate import each other in a circle, but for a parent and its children.
- Only a scheduler's own back end names it. Other code asks for its capabilities.
"""

from __future__ import annotations

import graphlib
import os
import re
import sys
from collections import defaultdict
from pathlib import Path

Module = tuple[str, ...]

USE = re.compile(r"^\s*(?:pub(?:\([^)]*\))? )?use ([^;]*);", re.MULTILINE)
INLINE_PATH = re.compile(r"\b(?:crate|super)(?:::\w+)+")
SCHEDULER = re.compile(r"SchedulerName::(?!Local\b)[A-Z][a-z]+\b")
# PSI/J's format has an executor for some schedulers, and names those itself.
MAY_NAME_SCHEDULERS = ("/backends/", "/psij/")


def module_of(file: Path) -> Module:
    crate, _, *parts = file.with_suffix("").parts[1:]
    if parts[-1] in ("mod", "lib", "main"):
        parts.pop()
    return (crate, *parts)


def code_of(file: Path) -> str:
    """The text without its comments and its tests."""
    text = file.read_text().split("#[cfg(test)]\nmod")[0]
    return re.sub(r"^\s*//.*", "", text, flags=re.MULTILINE)


def paths_in(tree: str) -> list[str]:
    """Turns `a::{b, c::{d}}` into `a::b` and `a::c::d`."""
    paths = []
    prefixes = [""]
    for word, mark in re.findall(r"\s*([^{},]*)([{},]|$)", tree):
        if mark == "{":
            prefixes.append(prefixes[-1] + word)
            continue
        if word.strip():
            paths.append(prefixes[-1] + word.split()[0].removesuffix("self"))
        if mark == "}":
            prefixes.pop()
    return paths


class Source:
    """All modules of the workspace, with what each imports."""

    def __init__(self, files: list[Path]) -> None:
        self.code = {module_of(file): code_of(file) for file in files}
        self.imports = {module: self.imported_by(module) for module in self.code}

    def absolute(self, path: str, module: Module) -> Module | None:
        """The path from the crate's root, or None if it leads to another crate."""
        parts = tuple(part for part in path.split("::") if part)
        if parts[0] == "crate":
            return module[:1] + parts[1:]
        if parts[0] == "self":
            return module + parts[1:]
        if parts[0] != "super" and module + parts[:1] not in self.code:
            return None
        while parts[:1] == ("super",):
            module, parts = module[:-1], parts[1:]
        return module + parts

    def imported_by(self, module: Module) -> list[Module]:
        code = self.code[module]
        paths = INLINE_PATH.findall(USE.sub("", code))
        for tree in USE.findall(code):
            paths += paths_in(tree)
        return [item for path in paths if (item := self.absolute(path, module))]

    def home_of(self, item: Module) -> Module:
        """The module that defines an item, even if it is reached through another."""
        module = item
        while module not in self.code:
            module = module[:-1]
        if module != item:
            for imported in self.imports[module]:
                if imported[-1] == item[len(module)] and imported != item:
                    return self.home_of(imported)
        return module

    def circle(self) -> list[str]:
        """Modules with one parent that import each other in a circle, counting what their children import."""
        graph = defaultdict(set)
        for module, items in self.imports.items():
            for item in items:
                target = self.home_of(item)
                shared = len(os.path.commonprefix([module, target]))
                if shared < min(len(module), len(target)):
                    graph["::".join(module[: shared + 1])].add("::".join(target[: shared + 1]))
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            return list(reversed(error.args[1]))
        return []


def main() -> int:
    os.chdir(Path(__file__).parent.parent)
    files = sorted(Path("crates").glob("*/src/**/*.rs"))
    faults = []
    if circle := Source(files).circle():
        faults.append("these modules import each other in a circle: " + " -> ".join(circle))
    for file in files:
        if not any(part in str(file) for part in MAY_NAME_SCHEDULERS):
            for name in SCHEDULER.findall(code_of(file)):
                faults.append(f"{file} names {name}; add a field to Capabilities, or a method to a trait")
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
