"""A model, a machine and a recipe give the same run however an editor saved them."""

from importlib.resources import files

import pytest

import tilewright as tw
from tilewright.low.printer import fingerprint

SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "tabs": lambda text: text.replace(" = ", "\t=\t").replace("\n", " \t\n"),
    "no last newline": str.rstrip,
    "comments outside ASCII": lambda text: f"# Größe, 行列\n{text}# \u2028 конец",
}


def outcome(examples, folder, save):
    originals = (
        examples / "lu.tw",
        files("tilewright.machine") / "builtin/wse2.toml",
        examples / "recipes/lu-published.toml",
    )
    folder.mkdir()
    model, machine, recipe = copies = [folder / path.name for path in originals]
    for original, copy in zip(originals, copies, strict=True):
        copy.write_bytes(save(original.read_text(encoding="utf-8")).encode())
    program = tw.compile(tw.load(model, {"N": 4}), tw.load_machine(str(machine), "2x2"), recipe=recipe, effort=0)
    return fingerprint(program.built.low), program.estimate, program.recipe


@pytest.mark.parametrize("way", SAVED_AS)
def test_files_give_the_same_program_however_they_were_saved(examples, tmp_path, way):
    assert outcome(examples, tmp_path / "Modèles 模型", SAVED_AS[way]) == outcome(examples, tmp_path / "plain", str)
