"""The manual's commands run, its outputs are real, and its links resolve.

A page's blocks run in order, in an empty directory that has the examples. A comment above a block changes that:

    <!-- slow -->        only `make test-docs` runs it; `make test` checks that it parses
    <!-- file: NAME -->  it is saved under that name
    <!-- output -->      its lines are in what the block before it printed; `...` stands for what is left out
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
import typer

import tilewright as tw
from tilewright.cli.commands import app
from tilewright.runtime.profile import manifest, twp

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
GENERATED = ("performance.md", "results.md")  # `make bench` runs their commands
RUN_SLOW = bool(os.environ.get("SLOW_DOCS"))
FENCE = re.compile(r"^(?: *<!-- ([^\n]*?) -->\n)?( *)```(\w*)\n(.*?)^\2```$", re.MULTILINE | re.DOTALL)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


class Block(NamedTuple):
    marker: str
    language: str
    text: str

    @property
    def commands(self):
        lines = self.text.replace("\\\n", " ").splitlines() if self.language == "sh" else []
        return [words for line in lines if (words := shlex.split(line, comments=True))]


def read(page):
    return page.read_text(encoding="utf-8")


def blocks(page):
    for marker, indent, language, text in FENCE.findall(read(page)):
        yield Block(marker, language, re.sub(f"(?m)^{indent}", "", text))


def split_redirection(words):
    return (words[:-2], words[-1]) if words[-2:-1] == [">"] else (words, None)


def demo():
    lines = subprocess.check_output(["make", "--dry-run", "--old-file=env", "demo"], cwd=ROOT, text=True)
    commands = map(shlex.split, lines.replace("\\\n", " ").splitlines())
    return [["tilewright", *words[1:]] for words in commands if words[0].endswith("/tilewright")]


def leaf_commands(command, path=()):
    if not hasattr(command, "commands"):
        yield path, command
    for name, inner in getattr(command, "commands", {}).items():
        yield from leaf_commands(inner, (*path, name))


COMMANDS = dict(leaf_commands(typer.main.get_command(app)))


def run(words, cli):
    """Installing, testing and benchmarking are not run from here."""
    if words == ["make", "demo"]:
        return "".join(run(each, cli) for each in demo())
    words, target = split_redirection(words)
    if words[0] == "hf":
        subprocess.run([Path(sys.executable).with_name("hf"), *words[1:]], check=True, capture_output=True)
    if words[0] != "tilewright":
        return ""
    status, out, err = cli(*words[1:])
    assert status == 0, f"{shlex.join(words)}\n{out}{err}"
    if target:
        Path(target).write_text(out, encoding="utf-8")
    return out


def assert_shown(excerpt, printed):
    lines = iter(" ".join(line.split()) for line in printed.splitlines())
    for wanted in (" ".join(line.split()) for line in excerpt.splitlines() if line.strip() not in ("", "...")):
        pattern = ".*".join(re.escape(part.strip()) for part in wanted.split("..."))
        assert any(re.fullmatch(pattern, line) for line in lines), f"`{wanted}` is not in:\n{printed}"


@pytest.mark.parametrize("page", [page for page in PAGES if page.name not in GENERATED], ids=lambda page: page.name)
def test_blocks_run(page, cli, examples, own_catalogue):
    shutil.copytree(examples, "examples")
    names, printed = {}, None
    for block in blocks(page):
        if block.marker.startswith("file: "):
            Path(block.marker.removeprefix("file: ")).write_text(block.text, encoding="utf-8")
        elif block.marker == "output":
            if printed is not None:
                assert_shown(block.text, printed)
        elif block.marker == "slow" and not RUN_SLOW:
            printed = None
        elif block.language == "python":
            exec(compile(block.text, page.name, "exec"), names)
        else:
            printed = "".join(run(words, cli) for words in block.commands)


def test_the_readme_skips_only_what_needs_a_download():
    assert all(block.commands[0][0] == "hf" for block in blocks(PAGES[0]) if block.marker == "slow")


@each_page
def test_blocks_parse(page):
    for block in blocks(page):
        assert re.fullmatch(r"|slow|output|file: \S+", block.marker) or page.name in GENERATED
        assert block.language == "sh" or not re.search(r"(?m)^(\$ )?tilewright ", block.text), "mark it as sh"
        if block.language == "python":
            compile(block.text, page.name, "exec")
        for program, *words in (split_redirection(words)[0] for words in block.commands):
            if program == "tilewright":
                [path] = (path for path in COMMANDS if tuple(words[: len(path)]) == path)
                COMMANDS[path].make_context(program, words[len(path) :])
            elif program == "make":
                assert f"\n{words[0]}:" in read(ROOT / "Makefile")
            elif program.endswith("python"):
                assert (ROOT / words[0]).is_file()
            else:
                assert program in ("pip", "hf")


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", FENCE.sub("", read(page)))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_resolve(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", read(page)))
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in read(PAGES[0])] == []


def unmentioned(names, page):
    code = " ".join(re.findall(r"`([^`\n]*)`", FENCE.sub("", read(ROOT / "docs" / page))))
    return {name for name in names if not re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", code)}


def test_every_option_and_public_name_is_documented():
    options = {option for command in COMMANDS.values() for parameter in command.params for option in parameter.opts}
    assert not unmentioned([*(option for option in options if option[0] == "-"), *tw.__all__], "commands.md")


def test_every_json_field_of_a_run_is_documented(cli, examples):
    diff = cli("ab", examples / "matmul.tw", "--dim", "N=8", "--tiles", 2, "--timing-only", "--json").json
    assert not unmentioned(
        [*diff, *diff["auto"], *diff["a"], *diff["a"]["roofline"], *diff["a"]["memory"]], "commands.md"
    )


def test_every_decision_is_documented():
    from tilewright.mid.strategies import STRATEGIES, partials, selection
    from tilewright.mid.strategies.product import circulating
    from tilewright.ops.irregular.sorting_counts import METHODS

    keys = {choice for strategy in STRATEGIES.values() for choice in strategy.choices if not choice.startswith("route")}
    irregular = tw.parse(
        "input x: f32[8]\ninput k: i32[8]\ninput p: i32[3]\na = gather(x, k)\nb = scatter(x, k, x)\n"
        "c = reduce_by_key(x, k, num_keys=2)\nd = segment_sum(x, p)\ne = csr_matvec(p, k, x, x)\noutput a, b, c, d, e"
    )
    decisions = tw.compile(irregular, tw.load_machine(tiles=1), effort=0).decisions
    methods = [option.value for d in decisions if d.key.endswith(".method") for option in d.options]
    assert "accumulate" in methods
    options = [*METHODS, *methods, *circulating.METHODS, *partials.COLLECTIVES, *selection.MERGES]
    assert not unmentioned([*keys, *options], "decisions.md")


def test_every_field_of_a_profile_is_documented():
    fields = [field for record in vars(manifest).values() for field in getattr(record, "__struct_fields__", ())]
    columns = [column for columns in twp.TABLES.values() for column in columns]
    assert not unmentioned([*fields, *columns], "profile-format.md")
