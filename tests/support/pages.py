"""Helpers for the tests of the report page."""

import re

import tilewright as tw

PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
DESKTOP = {"viewport": {"width": 1280, "height": 900}}
# Three equal layers, written out.
TOWER = (
    "input h0: f16[64, 64]\n"
    + "".join(
        f"param w{n}: f16[64, 64]\nparam b{n}: f16[64]\nup{n} = h{n} @ w{n}\nh{n + 1} = gelu(up{n} + b{n})\n"
        for n in range(3)
    )
    + "output h3\n"
)


def profile_of(graph, machine=None, effort=0.1, **options):
    return tw.run(tw.compile(graph, machine, effort=effort, **options), timing_only=True).profile


def number(text):
    """The first one in a text of the page."""
    return int(re.search(r"[+\u2212]?\d[\d,]*", text)[0].replace(",", "").replace("\u2212", "-"))


def numbers(cells):
    return list(map(number, cells.all_text_contents()))


def point(lane, time_share, row_share):
    """A place in a lane's rows, which begin after the gutter and the ribbon."""
    box = lane.bounding_box()
    return {"x": 74 + time_share * (box["width"] - 74), "y": 24 + row_share * (box["height"] - 24)}


def pixel(canvas, at):
    """Read from a copy, because Chromium logs a warning when one canvas is read back twice."""
    read = """(canvas, {x, y}) => {
        const copy = new OffscreenCanvas(1, 1).getContext("2d");
        copy.drawImage(canvas, -Math.round(x), -Math.round(y));
        return [...copy.getImageData(0, 0, 1, 1).data];
    }"""
    return canvas.evaluate(read, at)


def shade(page, name):
    """One of the theme's colours, as a pixel."""
    return [*page.evaluate("rgb", name), 255]


def drawn(page):
    page.evaluate("() => new Promise(requestAnimationFrame)")
