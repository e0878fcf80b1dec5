#!/usr/bin/env python3
"""Runs the examples of the manual's pages, each page in a folder of its own, and compares their output with the page.

It must run inside the testbed, with `jobtile` on PATH. A block whose first line is a comment with a file's name is saved as
that file. Every TOML block must be read, `sh` blocks must succeed, and a page's Python is run as one program.

In a `console` block, each line that begins with `$ ` is a command, and the lines below it are its output. `...` stands for any
text, and on a line of its own for any lines. After `console`, the word `measured` lets the figures and hosts differ, `any-order`
lets the order of the lines differ, and `fails` lets the commands end with another code than 0.
`timed` marks output whose very words follow from a race between real programs: it is written once, and not compared.
"""

from __future__ import annotations

import argparse
import difflib
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
GIVEN = {
    "job.toml": 'command = ["./ocean"]\nprocesses = 5\nthreads_per_process = 8\n',
    "apptainer": '#!/bin/sh\nshift 2\nexec "$@"\n',
    "train.py": "import os\nprint([os.environ[name] for name in ('RANK', 'WORLD_SIZE', 'MASTER_ADDR', 'MASTER_PORT')])\n",
}
# The lint rules' examples are faulty on purpose, and have a test of their own.
NOT_RUN = ("text", "bash", "c", "rust", "yaml")
BLOCK = re.compile(r"^```(\w*)(.*?)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
# A figure is a number with its unit, or a bar that draws one.
FIGURE = re.compile(r"(?:\d+(?:[.,]\d+)*(?: ?(?:[nµm]?s|[mhd]|[KMGT]iB|B)(?![A-Za-z]))?)+|#+")
HOST = re.compile(r"\bn\d+[ab]\b")
# Which of these notes appear depends on the moment at which jobtile looks, so no page shows them.
PROGRESS = re.compile(r"^note: (j\d+ is (queued|running)|jobs so far:).*\n", re.MULTILINE)
CLUSTER_COMMAND = re.compile(r"mpi|ompi|orte|hydra|s(batch|run|info|queue|control)|q(sub|conf|stat|host)")


@dataclass
class Example:
    """A command of a page, with the output that the page shows for it. An `sh` block shows none."""

    command: str
    shown: str | None = None
    span: tuple[int, int] = (0, 0)
    marks: tuple[str, ...] = ()

    def lines(self, output: str) -> list[str]:
        lines = [line.rstrip() for line in output.strip("\n").splitlines()]
        if "measured" in self.marks:
            lines = [" ".join(FIGURE.sub("#", HOST.sub("host", line)).split()) for line in lines]
        return sorted(lines) if "any-order" in self.marks else lines

    def shows(self, output: str) -> bool:
        if "timed" in self.marks and self.shown:
            return True
        pattern = ""
        for line in self.lines(self.shown or ""):
            if line == "...":
                pattern += r"(?:.*\n)*"
            else:
                pattern += re.escape(line).replace(re.escape("..."), ".*") + "\n"
        return re.fullmatch(pattern, "".join(line + "\n" for line in self.lines(output))) is not None


def broken_links(page: Path) -> list[str]:
    def exists(link: str) -> bool:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        # The site is built from docs/ alone.
        if page.parts[0] == "docs" and not target.resolve().is_relative_to(REPOSITORY / "docs"):
            return False
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor and target.is_file() else []
        anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
        return target.exists() and (not anchor or anchor in anchors)

    links = re.findall(r"\]\(([^)\s]+)\)", page.read_text())
    return [link for link in links if not link.startswith("https://") and not exists(link)]


def become_laptop(commands: Path) -> None:
    """Renames this host, and leaves no scheduler or MPI on PATH. The caller has given us a UTS namespace."""
    socket.sethostname("laptop")
    for folder in filter(Path.is_dir, map(Path, os.get_exec_path())):
        for program in folder.iterdir():
            link = commands / program.name
            if not CLUSTER_COMMAND.match(program.name) and not link.is_symlink():
                link.symlink_to(program)
    os.environ["PATH"] = str(commands)


class Trial:
    """One page, in a home folder of its own."""

    def __init__(self, page: Path, home: Path) -> None:
        self.page = page
        self.text = page.read_text()
        self.home = home
        self.folder = home / "work"
        self.environment = os.environ | {"HOME": str(home), "PATH": f"{os.environ['PATH']}:{self.folder}"}
        for name in ("JOBTILE_HOME", "XDG_STATE_HOME", "XDG_CONFIG_HOME"):
            self.environment.pop(name, None)
        shutil.copytree(REPOSITORY / "examples", self.folder / "examples")

    def run(self, *command: str) -> None:
        subprocess.run(
            command, cwd=self.folder, env=self.environment, check=True, stdin=subprocess.DEVNULL, timeout=900
        )

    def give_programs(self) -> None:
        for name, text in GIVEN.items():
            (self.folder / name).write_text(text)
            (self.folder / name).chmod(0o755)
        self.run("mpicc", "-g", "-o", "ocean", "examples/ring.c")

    def read_blocks(self) -> tuple[list[Example], str]:
        """Saves the page's files, and returns its commands and its Python."""
        examples = []
        python = ""
        for block in BLOCK.finditer(self.text):
            language, marks, text = block.groups()
            named = re.match(r"(?:#!.*\n)?(?:#|//) ([\w-]+\.\w+)\n", text)
            name = named[1] if named else "example"
            if named or language == "toml":
                (self.folder / name).write_text(text)
            if language == "console":
                for found in COMMAND.finditer(self.text, *block.span(3)):
                    examples.append(Example(found[1], found[2], found.span(2), tuple(marks.split())))
            elif language == "sh":
                examples.append(Example(text))
            elif language == "python":
                python += "" if named else text
            elif name.endswith("cluster.toml"):
                self.run("sh", "-c", f"jobtile convert examples/local.toml --to json --cluster {name} >/dev/null")
            elif language not in NOT_RUN:
                self.run("sh", "-c", f"jobtile convert {name} --to json >/dev/null")
        return examples, python

    def outputs(self, examples: list[Example]) -> list[str]:
        """Runs all commands in one shell, so that its variables last."""
        script = ""
        for number, example in enumerate(examples):
            log = self.home / f"{number}.log"
            if "fails" in example.marks:
                script += f"set +e\n{{ {example.command}\n}} >{log} 2>&1\n"
            else:
                script += f"set -e\ntrap 'cat {log} >&3' ERR\n{{ {example.command}\n}} >{log} 2>&1\ntrap - ERR\n"
        (self.home / "examples.sh").write_text(f"exec 3>&1\n{script}true")
        self.run("bash", "-o", "pipefail", str(self.home / "examples.sh"))
        logs = [(self.home / f"{number}.log").read_text() for number in range(len(examples))]
        return [PROGRESS.sub("", log).replace(str(self.home), "/home/you") for log in logs]

    def compare(self, examples: list[Example], outputs: list[str], update: bool) -> bool:
        is_true = True
        text = self.text
        for example, output in reversed(list(zip(examples, outputs, strict=True))):
            if example.shown is None or example.shows(output):
                continue
            print(f"{self.page}: $ {example.command}")
            difference = difflib.unified_diff(
                example.shown.splitlines(), output.splitlines(), "shown", "real", lineterm=""
            )
            print("\n".join(difference), flush=True)
            text = text[: example.span[0]] + output + text[example.span[1] :]
            is_true = False
        if update:
            self.page.write_text(text)
        return is_true or update


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pages", nargs="+", type=Path)
    parser.add_argument(
        "--laptop", action="store_true", help="hide the scheduler and the MPIs; run it under `unshare --uts`"
    )
    parser.add_argument("--update", action="store_true", help="write the real output into the pages")
    parser.add_argument("--any-output", action="store_true", help="only run the commands, as on another scheduler")
    options = parser.parse_args()
    failed = []
    with tempfile.TemporaryDirectory() as commands:
        if options.laptop:
            become_laptop(Path(commands))
            if os.cpu_count() != 2:
                print("The pages show a laptop of two cores, so their output is not compared on this machine.")
                options.any_output = True
        for page in options.pages:
            print(f"== {page}", flush=True)
            if broken := broken_links(page):
                failed.append(f"{page} has broken links: {broken}")
            with tempfile.TemporaryDirectory() as home:
                trial = Trial(page, Path(home))
                if not options.laptop:
                    trial.give_programs()
                examples, python = trial.read_blocks()
                outputs = trial.outputs(examples)
                if not options.any_output and not trial.compare(examples, outputs, options.update):
                    failed.append(f"{page} shows other output than its commands give")
                trial.run(sys.executable, "-c", python)
    if failed:
        sys.exit("\n".join(failed))


if __name__ == "__main__":
    main()
