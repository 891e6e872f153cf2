"""The command as a process: Ctrl-C, and standard streams that fail."""

import os
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

COMMAND = [sys.executable, "-m", "tilewright"]
# The signal comes as the named module is first imported, in one of the places where Python may find it.
INTERRUPT = """
import os, runpy, signal, sys

def plainly():
    signal.raise_signal(signal.SIGINT)

def as_another_error():
    try:
        plainly()
    except KeyboardInterrupt:
        raise ImportError("an extension could not start") from None

def in_a_finalizer():
    type("Finalized", (), {"__del__": lambda self: plainly()})()

class Finder:
    def find_spec(self, name, *_):
        if name == module:
            globals()[how]()

signal.signal(signal.SIGINT, signal.default_int_handler)
module, how, sys.argv[1:] = sys.argv[1], sys.argv[2], sys.argv[3:]
sys.meta_path.insert(0, Finder())
runpy.run_module("tilewright", run_name="__main__")
"""
needs_full_device = pytest.mark.skipif(not Path("/dev/full").exists(), reason="this system has no /dev/full")


@pytest.mark.parametrize(
    ("module", "how"),
    [
        ("tilewright.base.errors", "plainly"),
        ("numpy", "as_another_error"),
        ("numpy", "in_a_finalizer"),
        pytest.param("numba", "plainly", marks=pytest.mark.broad),
    ],
)
def test_ctrl_c_during_an_import_gives_130_and_no_traceback(module, how, examples, tmp_path):
    words = ["run", examples / "matmul.tw", "--dim", "N=4", "--tiles", "1"]
    done = subprocess.run([sys.executable, "-c", INTERRUPT, module, how, *words], capture_output=True, cwd=tmp_path)
    assert (done.returncode, done.stderr.strip(), list(tmp_path.iterdir())) == (128 + signal.SIGINT, b"", [])


@needs_full_device
@pytest.mark.parametrize(
    "words",
    [
        "machine list",
        *(pytest.param(words, marks=pytest.mark.broad) for words in ("--help", "machine show --toml", "--version")),
    ],
)
def test_a_full_disk_is_an_error(words):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([*COMMAND, *words.split()], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (2, "error: cannot write to standard output: No space left on device\n")


def test_a_closed_pipe_is_quiet_and_the_profile_is_saved(examples, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    words = ["run", examples / "matmul.tw", "--dim", "N=4", "--tiles", "1", "--timing-only"]
    done = subprocess.run([*COMMAND, *words], stdout=writer, stderr=subprocess.PIPE, cwd=tmp_path)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"") and (tmp_path / "artifacts/matmul.twp").exists()


@needs_full_device
@pytest.mark.broad
@pytest.mark.parametrize(
    ("words", "status"), [("machine list >&-", 0), ("run none.tw 2>&-", 2), ("run none.tw 2>/dev/full", 2)]
)
def test_a_stream_that_nobody_wants_changes_no_status(words, status):
    done = subprocess.run(["sh", "-c", f'"$@" {words}', "sh", *COMMAND], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (status, b"", b"")


def test_the_version_is_printed(cli):
    assert cli("--version")[:2] == (0, f"tilewright {version('tilewright')}\n")
