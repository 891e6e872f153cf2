"""How a study's picture is saved. It needs matplotlib, which is an extra."""

from collections.abc import Callable
from typing import IO

import matplotlib
from matplotlib.figure import Figure

from tilewright.base.saving import by_head

CREATOR = "tilewright"
PLOT = by_head("a plot", rb"\x89PNG.*Creator\0%b|<\?xml.*<dc:title>%b\b" % (CREATOR.encode(), CREATOR.encode()))


def write_plot(draw: Callable[[], Figure], format: str, file: IO[bytes]) -> None:
    # Names come from the user, so `$` is no formula. The salt makes an SVG the same bytes each time.
    style = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "tilewright"}
    with matplotlib.rc_context(style):  # type: ignore[arg-type,unused-ignore]
        draw().savefig(file, format=format, dpi=150, metadata={"Date": None, "Creator": CREATOR})
