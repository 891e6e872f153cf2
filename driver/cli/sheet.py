"""A screenful of text, which fits the terminal's width and gives up its lesser rows to stay short."""

import shlex
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from rich.cells import cell_len

from tilewright.base.errors import plain
from tilewright.base.files import as_argument
from tilewright.cli.terminal import say
from tilewright.runtime.profile.naming import clipped

UNKNOWN_WIDTH, LEAST_WIDTH = 100, 40
LINES = 32
MOST_ROWS = 8
LEAST_COLUMN = 8

Cell = str | Callable[[int], str]  # a function shortens itself to a width


class Sheet:
    """Each list on it may have `room` entries. With no limit, nothing is left out."""

    def __init__(self, room: int | None) -> None:
        self.room = room
        self.width = max(shutil.get_terminal_size((UNKNOWN_WIDTH, 0)).columns, LEAST_WIDTH)
        self.lines: list[tuple[str, str]] = []

    def blank(self) -> None:
        if self.lines and self.lines[-1][0]:
            self.lines.append(("", ""))

    def say(self, text: str, style: str = "", lead: str = "") -> None:
        """Further lines hang under the end of `lead`."""
        most = None if self.room is None else 3 if self.room > 2 else 2
        hang = " " * (len(lead) or 2)
        lines = textwrap.wrap(
            plain(text),
            self.width,
            initial_indent=lead,
            subsequent_indent=hang,
            max_lines=most,
            placeholder=" ...",
            break_on_hyphens=False,
        )
        self.lines += [(line, style) for line in lines]

    def some(self, texts: Sequence[str], what: str, style: str = "") -> None:
        most = len(texts) if self.room is None else max(self.room // 2, 1)
        for text in texts[:most]:
            self.say(text, style)
        if texts[most:]:
            self.say(f"... and {len(texts) - most:,} more {what}, which --verbose lists.", style)

    def table(self, headers: Sequence[str], rows: Iterable[Sequence[Cell]], align: str) -> None:
        """`align` has `>` for each column of figures, `=` for text to keep whole, and `<` for text that may be cut."""
        cells: list[Sequence[Cell]] = [headers, *rows]
        widths = [max(cell_len(_within(cell, sys.maxsize)) for cell in column) for column in zip(*cells, strict=True)]
        for kind in ("<", "=") if self.room is not None else ():
            while sum(widths) + 2 * (len(widths) - 1) > self.width:
                cuttable = [at for at, own in enumerate(align) if own == kind and widths[at] > LEAST_COLUMN]
                if not cuttable:
                    break
                widths[max(cuttable, key=widths.__getitem__)] -= 1
        self.blank()
        for number, row in enumerate(cells):
            line = "  ".join(_padded(*each) for each in zip(row, widths, align, strict=True)).rstrip()
            self.lines.append((clipped(line, self.room and self.width), "" if number else "dim"))

    def suggest(self, purpose: str, *words: object) -> None:
        """A command to copy, so no word of it is ever cut."""
        self.blank()
        self.say(f"Next, {purpose}:")
        line = "  tilewright"
        for word in (plain(shlex.quote(as_argument(word) if isinstance(word, Path) else str(word))) for word in words):
            if len(line) + len(word) + 3 > self.width:
                self.lines.append((f"{line} \\", ""))
                line = "   "
            line += f" {word}"
        self.lines.append((line, ""))


def _within(cell: Cell, width: int) -> str:
    text, most = "", width + 1
    while not text or cell_len(text) > width:  # some letters are two columns wide
        most -= 1
        text = plain(clipped(cell, most) if isinstance(cell, str) else cell(most)).replace("\n", " ")
        if not text or most <= 1:
            break
    return text


def _padded(cell: Cell, width: int, align: str) -> str:
    text = _within(cell, width)
    gap = " " * (width - cell_len(text))
    return gap + text if align == ">" else text + gap


def show(compose: Callable[[Sheet], None], verbose: bool) -> None:
    for room in [None] if verbose else range(MOST_ROWS, 0, -1):
        compose(sheet := Sheet(room))
        if len(sheet.lines) <= LINES:
            break
    for line, style in sheet.lines:
        say(line, style)
