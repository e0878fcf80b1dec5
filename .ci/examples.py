#!/usr/bin/env python3
"""usage: examples.py PAGE... Runs the examples of the manual's pages, each page in a folder of its own.

It must run inside the testbed, with `jobtile` on PATH. A block whose first line is a comment with a file's name is saved
as that file. Every TOML block must be read, shell blocks are run in order, and a page's Python is run as one program.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
GIVEN = {
    "job.toml": 'command = ["./ocean"]\nprocesses = 5\nthreads_per_process = 8\n',
    "apptainer": '#!/bin/sh\nshift 2\nexec "$@"\n',
    "train.py": "import os\nprint([os.environ[name] for name in ('RANK', 'WORLD_SIZE', 'MASTER_ADDR', 'MASTER_PORT')])\n",
}
# The lint rules' examples are faulty on purpose, and have a test of their own.
NOT_RUN = ("text", "bash")


def broken_links(page: Path) -> list[str]:
    def exists(link: str) -> bool:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor and target.is_file() else []
        anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
        return target.exists() and (not anchor or anchor in anchors)

    links = re.findall(r"\]\(([^)\s]+)\)", page.read_text())
    return [link for link in links if not link.startswith("https://") and not exists(link)]


def try_page(page: Path, folder: Path) -> None:
    environment = os.environ | {"HOME": str(folder), "JOBTILE_HOME": str(folder / "store")}
    environment["PATH"] += f":{folder}"

    def run(*command: str) -> None:
        subprocess.run(command, cwd=folder, env=environment, check=True, stdin=subprocess.DEVNULL, timeout=900)

    shutil.copytree(REPOSITORY / "examples", folder / "examples")
    for name, text in GIVEN.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    run("mpicc", "-o", "ocean", "examples/ring.c")
    code = {"sh": "", "python": ""}
    for language, text in re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL):
        named = re.match(r"(?:#|//) ([\w-]+\.\w+)\n", text)
        name = named[1] if named else "example"
        (folder / name).write_text(text)
        if language in code:
            code[language] += text
        elif name.endswith("cluster.toml"):
            run("jobtile", "convert", "job.toml", "--to", "json", "--cluster", name)
        elif language not in NOT_RUN and language != "c":
            run("jobtile", "convert", name, "--to", "json")
    run("bash", "-exo", "pipefail", "-c", code["sh"])
    run(sys.executable, "-c", code["python"])


def main() -> None:
    for page in map(Path, sys.argv[1:]):
        print(f"== {page}", flush=True)
        if broken := broken_links(page):
            sys.exit(f"{page} has broken links: {broken}")
        with tempfile.TemporaryDirectory() as folder:
            try_page(page, Path(folder))


if __name__ == "__main__":
    main()
