"""These tests need the wheel installed. With TEST_SCHEDULER they use that scheduler, and else this machine."""

import os

import pytest

LAB = """
[[nodes]]
names = "n[1-4]"
sockets = 2
cores_per_socket = 8
"""


@pytest.fixture(autouse=True, scope="session")
def store(tmp_path_factory):
    os.environ["JOBTILE_HOME"] = str(tmp_path_factory.mktemp("store"))
    os.environ["JOBTILE_CLUSTER"] = os.environ.get("TEST_SCHEDULER", "local")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "lab.toml").write_text(LAB)
    monkeypatch.chdir(tmp_path)
    return tmp_path
