"""File names and terminals that are not UTF-8."""

import io
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save

import tilewright as tw
from tilewright.cli import main

LATIN = os.fsdecode(b"mod\xe8le")
MODEL = "input x: f32[4]\nparam w: f32[4]\n`größe` = x + w\noutput `größe`\n"
SMALL = ("--tiles", 1, "--effort", 0)


def test_every_command_takes_names_that_are_not_utf8(cli):
    model, files = f"{LATIN}.tw", ("--data", f"{LATIN}.safetensors", "--data", f"{LATIN}.npy")
    Path(model).write_text(MODEL, encoding="utf-8")
    Path(f"{LATIN}.safetensors").write_bytes(save({"w": np.ones(4)}))
    np.save(f"{LATIN}.npy", np.ones(4))
    profile = cli("run", model, *SMALL, *files, "--set", f"name={LATIN}", "--json").json["profile"]
    assert tw.load_profile(profile).manifest.model.name == "mod?le.tw"
    commands = [(command, model, *SMALL, *files) for command in ("compile", "run", "ab")]
    commands += [("profile", command, profile) for command in ("show", "query", "report", "export")]
    assert [cli(*command).status for command in commands] == [0] * len(commands)


@pytest.fixture
def on_ascii_terminal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*words):
        written = io.BytesIO()
        with monkeypatch.context() as patch, pytest.raises(SystemExit, match="0"):
            patch.setattr(sys, "stdout", terminal := io.TextIOWrapper(written, "ascii", write_through=True))
            patch.setattr(sys, "argv", ["tilewright", *map(str, words)])
            main()
        return terminal.detach().getvalue()

    return call


def test_a_terminal_that_lacks_a_letter_loses_no_data(on_ascii_terminal):
    text = on_ascii_terminal("machine", "show", "--toml").decode().replace('name = "ipu21"', 'name = "机器 🙂"')
    Path("mine.toml").write_text(text, encoding="utf-8")
    Path("m.tw").write_text(MODEL, encoding="utf-8")
    assert json.loads(on_ascii_terminal("machine", "show", "mine.toml", "--json").decode("ascii"))["name"] == "机器 🙂"
    assert on_ascii_terminal("machine", "show", "mine.toml", "--toml").decode() == text
    assert on_ascii_terminal("machine", "show", "mine.toml").startswith(b"?? ?:")
    assert list(tw.parse(on_ascii_terminal("compile", "m.tw", "--emit", "graph").decode()).outputs) == ["größe"]
    assert b"gr??e" in on_ascii_terminal("run", "m.tw", *SMALL)
    assert "größe" in on_ascii_terminal("profile", "query", "artifacts/m.twp", "--csv").decode()
