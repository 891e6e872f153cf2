"""The first release as a baseline: its sources from this repository's history, and a Python that has it."""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from importlib.metadata import version
from pathlib import Path

from harness import QUICK, ROOT, Missing, process_output

COMMIT = "ca8bd4a"
FOLDER = ROOT / "build" / f"release-{COMMIT}"


def sources() -> Path:
    if not (tree := FOLDER / "sources").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            archive, unpacked = Path(scratch, "sources.zip"), Path(scratch, "sources")
            if subprocess.run(["git", "-C", ROOT, "archive", "--output", archive, COMMIT]).returncode:
                raise Missing(f"it needs commit {COMMIT}, and so a clone with the whole history")
            shutil.unpack_archive(archive, unpacked)
            unpacked.rename(tree)
    return tree


@cache
def python() -> Path:
    """With its caches filled."""
    if named := os.environ.get("RELEASE_PYTHON"):
        if not (found := shutil.which(named)):
            raise Missing(f"RELEASE_PYTHON is {named}, which is no program")
        program = Path(found).absolute()
    else:
        program = _installed()
    if not QUICK:
        process_output([program, Path(__file__).with_name("warm.py"), sources() / "examples"])
    return program


def _installed() -> Path:
    program, finished = FOLDER / "venv/bin/python", FOLDER / "venv/installed"
    if not finished.exists():
        process_output([sys.executable, "-m", "venv", FOLDER / "venv"])
        # With the same ml_dtypes as ours, since one of its versions is slow to import.
        process_output([program, "-m", "pip", "install", f"{sources()}[onnx]", f"ml_dtypes=={version('ml_dtypes')}"])
        finished.touch()
    return program
