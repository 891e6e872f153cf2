"""The card's calls in their order, in words that also describe a plan's programs, so that the two can be matched."""

import re

from tilewright.mid.runtimes import MOVE, CardCall, Kind
from tilewright.mid.runtimes.ttnn.profiler import records_in, rows_of
from tilewright.ops.catalogue import OPS

_REPLAY = ("METAL TRACE ID", "METAL TRACE REPLAY SESSION ID")
# The first pattern that the profiler's name for an op has gives its kind. Any other op only moves data.
_KINDS = {
    "matmul": Kind("product"),
    "norm": Kind("norm"),
    "softmax": Kind("softmax"),
    "sdpa|attention": Kind("attention"),
    "rotary": Kind("rotary"),
    "embedding": Kind("gather"),
    "cache": Kind("update"),
    "reduce|moreh(sum|mean)": Kind("reduction"),
    "typecast": Kind("elementwise", "cast"),
    "unary|binary|ternary|where": Kind("elementwise"),
    "conv|pool": Kind("window"),
    "interleavedtosharded": Kind(MOVE, "shard"),
    "shardedtointerleaved": Kind(MOVE, "unshard"),
    "^reshard": Kind(MOVE, "reshard"),
    "^concat": Kind(MOVE, "concat"),
    "halo": Kind(MOVE, "halo"),
    "heads|permute|transpose|reshape|slice|repeat|copy": Kind(MOVE, "copy"),
}


def read_calls(text: str) -> list[CardCall] | None:
    """Of the last replay of a trace, if the file has any. None if this is no profiler's file."""
    if not (records := records_in(text)):
        return None
    replays = [tuple(record.get(column, "") for column in _REPLAY) for record in records]
    if last := next((each for each in reversed(replays) if all(each)), None):
        records = [record for record, own in zip(records, replays, strict=True) if own == last]
    return [CardCall(row.call.op, _kind_of_call(row.call.op), row.ns, row.gap_ns) for row in rows_of(records)]


def _kind_of_call(name: str) -> Kind:
    return next((kind for pattern, kind in _KINDS.items() if re.search(pattern, name.lower())), Kind(MOVE))


def kind_of_program(name: str) -> Kind:
    word = name.partition(" ")[0]
    if word not in OPS or OPS[word].rearranges:
        return Kind(MOVE, word)
    if OPS[word].family in ("rowwise", "irregular"):
        return Kind("norm" if word.endswith("norm") else word)
    return Kind(OPS[word].family, "cast" * OPS[word].converts)
