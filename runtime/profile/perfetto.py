"""A profile as a gzipped trace in the JSON format that Perfetto opens."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, TypeAlias

import msgspec

from tilewright.base.saving import HEAD_BYTES, Kind
from tilewright.runtime.profile.launches import program_runs
from tilewright.runtime.profile.profile import Profile
from tilewright.runtime.profile.steps import step_rows
from tilewright.runtime.timing.spans import COMPUTE, KINDS, SEND

Event: TypeAlias = dict[str, Any]

PROCESS, PROGRAM_THREAD, PATH_THREAD = 1, 9, 10  # Perfetto treats a thread with its process's id as special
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


def _name(thread: int, what: str, text: str) -> Event:
    return {"ph": "M", "pid": PROCESS, "tid": thread, "name": what, "args": {"name": text}}


def _slice(thread: int, title: str, category: str, start: int, end: int, args: Mapping[str, object]) -> Event:
    # One cycle is shown as one nanosecond: real time would round neighbouring slices into each other.
    times = {"ts": start / 1000, "dur": (end - start) / 1000}
    return {"ph": "X", "pid": PROCESS, "tid": thread, "name": title, "cat": category, **times, "args": args}


def _programs(profile: Profile, about: Sequence[Mapping[str, object]]) -> Iterator[Event]:
    runs = program_runs(profile)
    if len(runs["step"]):
        yield _name(PROGRAM_THREAD, "thread_name", "programs")
    for step, ready, start, end in zip(*(column.tolist() for column in runs.values()), strict=True):
        launch = profile.manifest.steps[step]
        if ready < start:
            yield _slice(PROGRAM_THREAD, "gap", "gap", ready, start, about[step])
        title = launch.name.removeprefix("launch ") + "".join(f": {value}" for value in launch.values[:1])
        yield _slice(PROGRAM_THREAD, title, "program", start, end, about[step])


def _chunks(profile: Profile) -> Iterator[list[Event]]:
    steps, spans, rows = profile.manifest.steps, profile.spans, step_rows(profile)
    gap = profile.machine.runtime.gap_cycles if profile.machine.runtime else 0
    about = [{"step": row["step"], "values": " ".join(row["values"])} for row in rows]
    placed = [own | {"where": profile.naming.place(row).label()} for own, row in zip(about, rows, strict=True)]

    def event(thread: int, step: int, kind: int, start: int, end: int, args: Mapping[str, object]) -> Event:
        if steps[step].kind == "launch":  # in the gap before it, no tile does anything
            return _slice(thread, steps[step].name, "launch", min(start + gap * (start > 0), end), end, args)
        title = steps[step].name if kind == COMPUTE else f"{KINDS[kind]}: {steps[step].name}"
        return _slice(thread, title, KINDS[kind], start, end, args)

    title = f"{profile.manifest.model.name} on {profile.machine.name} (simulated; 1 ns is 1 cycle)"
    yield [_name(0, "process_name", title), _name(PATH_THREAD, "thread_name", "critical path")]
    yield list(_programs(profile, placed))
    bounds = [{"bound": row["bound"], "dram_bytes": sum(row["dram_read"] + row["dram_written"])} for row in rows]
    path = zip(*(profile.path[key].tolist() for key in ("step", "kind", "start", "end", "tile")), strict=True)
    events = []
    for step, kind, start, end, tile in path:
        if steps[step].kind == "launch" and start and gap:
            events.append(_slice(PATH_THREAD, "gap", "gap", start, min(start + gap, end), placed[step]))
        events.append(event(PATH_THREAD, step, kind, start, end, placed[step] | bounds[step] | {"tile": tile}))
    yield events

    # Slices that partly overlap on one track are dropped. Merged passes of a loop do, so each has its own.
    lanes = len(TRACKS) * (len(steps) + 1)
    track = (spans["kind"] != COMPUTE).astype(int) + (spans["kind"] == SEND)
    keys = (spans["tile"] * lanes + (spans["count"] > 1) * (spans["step"] + 1) * len(TRACKS) + track) * len(KINDS)
    keys = keys + (spans["count"] > 1) * spans["kind"]
    threads: dict[int, int] = {}
    for first in range(0, len(keys), CHUNK):
        events, chunk = [], slice(first, first + CHUNK)
        columns = (spans[key][chunk].tolist() for key in ("tile", "step", "kind", "start", "end", "count"))
        for key, tile, step, kind, start, end, count in zip(keys[chunk].tolist(), *columns, strict=True):
            if key not in threads:
                threads[key] = PATH_THREAD + 1 + len(threads)
                what = f"step {step} {KINDS[kind]}, merged" if count > 1 else TRACKS[key // len(KINDS) % len(TRACKS)]
                events.append(_name(threads[key], "thread_name", f"tile {tile} {what}"))
            events.append(
                event(
                    threads[key], step, kind, start, end, about[step] | {"passes": count} if count > 1 else about[step]
                )
            )
        yield events
