"""Prints the program of an HTCondor job ad, with its environment and arguments, as a shell command."""

import re
import shlex
import sys
from pathlib import Path


def words(text: str) -> list[str]:
    """Single quotes group words, and stand for themselves when doubled."""
    found = re.findall(r"(?:'(?:[^']|'')*'|[^\s'])+", text)
    return [re.sub(r"'((?:[^']|'')*)'", lambda group: group[1].replace("''", "'"), word) for word in found]


lines = Path(sys.argv[1]).read_text().splitlines()
ad = {name: value[1:-1].replace('\\"', '"') for name, _, value in (line.partition("=") for line in lines)}
given = [word for word in words(ad["Environment"]) if word.startswith(("OMP_", "JOBTILE_TASK", "GIVEN"))]
print(shlex.join(["env", *given, ad["Cmd"], *words(ad["Arguments"])]))
