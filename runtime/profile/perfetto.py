"""A profile as a gzipped trace in the JSON format that Perfetto opens."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import msgspec

from tilewright.base.saving import HEAD_BYTES, Kind
from tilewright.runtime.profile.profile import Profile
from tilewright.runtime.profile.summary import step_rows
from tilewright.runtime.timing.spans import COMPUTE, KINDS, SEND

PROCESS, PATH_THREAD = 1, 10  # Perfetto treats a thread with its process's id as special
TRACKS = ("compute", "transfers", "sends")
CHUNK = 1 << 16
_TITLE = re.compile(rb'[^\]]*?"process_name","args":\{"name":("(?:[^"\\]|\\.)* \(simulated; 1 ns is 1 cycle\)")')


def _model_of(path: Path) -> str | None:
    try:
        with gzip.open(path) as trace:
            title = _TITLE.match(trace.read(HEAD_BYTES))
        return json.loads(title[1]).rpartition(" on ")[0] if title else None
    except (gzip.BadGzipFile, EOFError, zlib.error, ValueError):
        return None


TRACE = Kind("a trace", _model_of)


def export(profile: Profile, file: IO[bytes]) -> None:
    with gzip.GzipFile("", "wb", 1, file, mtime=0) as trace:
        trace.write(b'{"displayTimeUnit":"ns","traceEvents":[')
        for number, events in enumerate(filter(None, _chunks(profile))):
            trace.write(b"," * (number > 0) + msgspec.json.encode(events)[1:-1])
        trace.write(b"]}")


def _chunks(profile: Profile) -> Iterator[list[dict[str, Any]]]:
    steps, spans = profile.manifest.steps, profile.spans

    def name(thread: int, what: str, text: str) -> dict[str, Any]:
        return {"ph": "M", "pid": PROCESS, "tid": thread, "name": what, "args": {"name": text}}

    def event(thread: int, step: int, kind: int, start: int, end: int, **more: object) -> dict[str, Any]:
        # One cycle is shown as one nanosecond: real time would round neighbouring slices into each other.
        times = {"ts": start / 1000, "dur": (end - start) / 1000}
        title = steps[step].name if kind == COMPUTE else f"{KINDS[kind]}: {steps[step].name}"
        args = {"step": step, "values": " ".join(steps[step].values), **more}
        return {"ph": "X", "pid": PROCESS, "tid": thread, "name": title, "cat": KINDS[kind], **times, "args": args}

    title = f"{profile.manifest.model.name} on {profile.machine.name} (simulated; 1 ns is 1 cycle)"
    yield [name(0, "process_name", title), name(PATH_THREAD, "thread_name", "critical path")]
    path = zip(*(profile.path[key].tolist() for key in ("step", "kind", "start", "end", "tile")), strict=True)
    about = [{"bound": s["bound"], "dram_bytes": sum(s["dram_read"] + s["dram_written"])} for s in step_rows(profile)]
    yield [
        event(PATH_THREAD, step, kind, start, end, tile=tile, **about[step]) for step, kind, start, end, tile in path
    ]

    # Slices that partly overlap on one track are dropped. Merged passes of a loop do, so each has its own.
    lanes = len(TRACKS) * (len(steps) + 1)
    track = (spans["kind"] != COMPUTE).astype(int) + (spans["kind"] == SEND)
    keys = (spans["tile"] * lanes + (spans["count"] > 1) * (spans["step"] + 1) * len(TRACKS) + track) * len(KINDS)
    keys = keys + (spans["count"] > 1) * spans["kind"]
    threads: dict[int, int] = {}
    for first in range(0, len(keys), CHUNK):
        events, rows = [], slice(first, first + CHUNK)
        columns = (spans[key][rows].tolist() for key in ("tile", "step", "kind", "start", "end", "count"))
        for key, tile, step, kind, start, end, count in zip(keys[rows].tolist(), *columns, strict=True):
            if key not in threads:
                threads[key] = PATH_THREAD + 1 + len(threads)
                what = f"step {step} {KINDS[kind]}, merged" if count > 1 else TRACKS[key // len(KINDS) % len(TRACKS)]
                events.append(name(threads[key], "thread_name", f"tile {tile} {what}"))
            events.append(event(threads[key], step, kind, start, end, **({"passes": count} if count > 1 else {})))
        yield events
