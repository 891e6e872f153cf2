"""Prints what each kind of op costs the host with values, small and large, to show where the worst gap is.

Times are CPU times, so set OPENBLAS_NUM_THREADS=1. Arguments pick machines and kinds, as in `wormhole gather`.
"""

import sys
import time
from collections.abc import Callable

import numpy as np
import numpy_models
from harness import run_afresh

import tilewright as tw

MACHINES = {"ipu21": None, "wse2": "32x32", "wormhole": None}
SIZES = (32, 1024)
MATRIX = "input x: f16[N, N]"


def _softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def _convolved(x, w):
    windows = np.lib.stride_tricks.sliding_window_view(x[0], (3, 3), axis=(1, 2))
    return np.tensordot(w, windows, ((1, 2, 3), (0, 3, 4)))


def _updated(x, row, at):
    x = x.copy()
    x[at] = row[0]
    return x


KINDS: dict[str, tuple[str, str, Callable[..., object]]] = {
    "add": (f"{MATRIX}; input z: f16[N, N]", "x + z", lambda x, z: x + z),
    "gelu": (MATRIX, "gelu(x)", numpy_models.gelu),
    "cast": ("input x: f32[N, N]", "cast(x, f16)", lambda x: x.astype(np.float16)),
    "transpose": (MATRIX, "transpose(x)", lambda x: x.T.copy()),
    "sum": (MATRIX, "sum(x, axis=0)", lambda x: x.sum(0)),
    "cumsum": (MATRIX, "cumsum(x, axis=1)", lambda x: x.cumsum(1)),
    "softmax": (MATRIX, "softmax(x)", _softmax),
    "layernorm": (
        f"{MATRIX}; param scale: f16[N]; param bias: f16[N]",
        "layernorm(x, scale, bias)",
        numpy_models.layernorm,
    ),
    "product": (f"{MATRIX}; param w: f16[N, N]", "x @ w", lambda x, w: x @ w),
    "matvec": ("input x: f16[1, N]; param w: f16[N, 4 * N]", "x @ w", lambda x, w: x @ w),
    "bfp8": ("input x: bf16[32, N]; param w: bfp8[N, 4 * N]", "x @ w", lambda x, w: x @ w),
    "attention": (
        "; ".join(f"input {name}: f16[4, N, 32]" for name in "qkv"),
        "attention(q, k, v)",
        lambda q, k, v: _softmax(q @ k.swapaxes(1, 2) * 32**-0.5) @ v,
    ),
    "conv": ("input x: f16[1, 32, N // 8, N // 8]; param w: f16[32, 32, 3, 3]", "conv(x, w)", _convolved),
    "gather": ("param t: f16[8 * N, 256]; input i: i32[N]", "gather(t, i)", lambda t, i: t[i]),
    "update": (f"{MATRIX}; input row: f16[1, N]; input at: i32[]", "update(x, row, at=[at])", _updated),
    "topk": ("input x: f32[N * N // 4]", "topk(x, k=16)", lambda x: np.argpartition(x, -16)),
}


def _milliseconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return 1e3 * min(times)


def _figures(kind: str, machine: str, n: int) -> str:
    declarations, call, baseline = KINDS[kind]
    results = "y, places" if kind == "topk" else "y"
    graph = tw.parse("\n".join([f"dim N = {n}", *declarations.split("; "), f"{results} = {call}", "output y"]))
    try:
        program = tw.compile(graph, tw.load_machine(machine, MACHINES[machine]), effort=0)
    except tw.Error:
        return f"{'refused':>26}"
    data = numpy_models.seeded(graph)
    session, inputs = tw.Session(program, data), {v.result.name: data[v.result.name] for v in graph.declared("input")}
    jobs = (lambda: run_afresh(program, data), lambda: session.run(inputs), lambda: baseline(**data))
    return "{:8.1f} {:8.2f} {:8.2f}".format(*map(_milliseconds, jobs))


if __name__ == "__main__":
    print(f"{'milliseconds':20}", *(f"{f'N={n} run':>10} session    NumPy" for n in SIZES), sep="")
    for machine in [name for name in MACHINES if name in sys.argv] or MACHINES:
        for kind in [name for name in KINDS if name in sys.argv] or KINDS:
            print(f"{machine:9} {kind:10}", *(_figures(kind, machine, n) for n in SIZES), flush=True)
