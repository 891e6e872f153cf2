"""The check's mutation test: `python tests/support/mutation.py` breaks each case's kernels, and also runs it honestly.

A mutant is caught if the check fails and its first failure names the broken value. An honest run must neither fail nor
warn.
"""

import itertools
import sys
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

import tilewright as tw
from tilewright.frontend.data.binding import bind
from tilewright.mid.ir.steps import Compute, each_step
from tilewright.mid.strategies.partials import COLLECTIVES
from tilewright.mid.strategies.product.circulating import METHODS
from tilewright.ops.catalogue import ROUTINES

HONEST_RUNS = 500
IPU, MESH, LINE = ("ipu21", 256), ("wse2", "32x32"), ("wse2", "256x1")


class Case(NamedTuple):
    """The op under test makes `y`. Where a bias is added to that, the sum is `z`."""

    name: str
    text: str
    machine: tuple
    pins: dict

    def __str__(self):
        return " ".join([self.name, *map(str, self.machine), *(f"{key}={value}" for key, value in self.pins.items())])

    def compiled(self):
        return tw.compile(tw.parse(self.text), tw.load_machine(*self.machine), self.pins, effort=0)


def product(dtype, rows, depth, columns, machine, bias=True, **pins):
    text = f"input a: {dtype}[{rows}, {depth}]\nparam b: {dtype}[{depth}, {columns}]\ny = a @ b\n"
    text += f"param c: {dtype.replace('f8', 'f16')}[{columns}]\nz = y + c\noutput z" if bias else "output y"
    return Case(f"{dtype} {rows}x{depth}x{columns}", text, machine, {f"y.{key}": pins[key] for key in pins})


def formula(declarations, call, machine, **pins):
    text = "".join(f"input {declaration}\n" for declaration in declarations.split("; ")) + f"{call}\noutput y"
    return Case(f"{declarations}: {call}", text, machine, {f"y.{key}": pins[key] for key in pins})


def products():
    for dtype, collective in itertools.product(("f16", "f32"), COLLECTIVES):
        sums = {"method": "blocked", "collective": collective}
        rows = 4 if dtype == "f16" and collective != "star" else 2  # one tile must hold all of a star's partials
        yield product(dtype, rows, 4096, 16, LINE, bias=False, grid="1x1x256", **sums)
        yield product(dtype, 4, 4096, 16, MESH, grid="1x1x1024", **sums)
        yield product(dtype, 1, 4096, 1024, MESH, method="matvec", grid="32x32", collective=collective)
    for fusion in ("off", "force"):
        for dtype in ("f8", "f16", "bf16", "f32"):
            yield product(dtype, 128, 4096, 256, IPU, method="blocked", grid="2x4x32", fusion=fusion)
        yield product("f16", 128, 1536, 384, MESH, method="blocked", grid="8x16x8", fusion=fusion)
    for stages in ("256", "16x16", "4x4x4x4"):
        yield product("f16", 16, 16384, 64, IPU, method="blocked", grid="1x1x256", stages=stages, partials="f16")
    yield product("f16", 4, 4096, 16, LINE, method="blocked", grid="1x1x256", collective="chain", partials="f16")
    yield product("bf16", 4, 4096, 16, MESH, method="blocked", grid="1x1x64", collective="tree", partials="bf16")
    yield product("f16", 1, 4096, 1024, IPU, method="matvec")
    for dtype, machine in itertools.product(("f16", "f32"), (IPU, MESH)):
        yield product(dtype, 256, 128, 256, machine, method="blocked", grid="16x16x1")
        yield from (product(dtype, 256, 1024, 256, machine, method=method, grid="16x16") for method in METHODS)
        batched = f"a: {dtype}[12, 128, 128]; b: {dtype}[12, 128, 64]"
        yield formula(batched, "y = a @ b", machine, grid="12x4x1x4")


def reductions():
    for collective in COLLECTIVES:
        yield formula("x: f32[262144, 4]", "y = sum(x, axis=0)", LINE, grid="256x1", collective=collective)
        yield formula("x: f16[65536, 16]", "y = mean(x, axis=0)", MESH, grid="1024x1", collective=collective)
    yield formula("x: f32[1048576]", "y = sum(x)", IPU, grid="256")
    yield formula("x: f16[65536, 16]", "y = mean(x, axis=0)", IPU, grid="256x1", stages="16x16")
    for machine in (IPU, MESH):
        yield formula("x: i32[4096, 16]", "y = sum(x, axis=0)", machine, grid="256x1")
        yield formula("x: f16[512, 1024]", "y = max(x, axis=1)", machine, grid="256x1")


def irregular():
    table, keyed = "t: f16[2048, 64]; i: i32[4096]", "x: f32[32768, 8]; i: i32[32768]"
    sparse = "r: i32[513]; c: i32[32768]; v: f32[32768]; x: f32[512, 1]"
    routed = "x: f16[256, 64]; e: i32[256, 2]; g: f16[256, 2]"
    dispatch = "{}, s = dispatch(x, e, num_experts=8, capacity=80)"
    for machine in (IPU, MESH):
        for method in ("direct", "grouped"):
            yield formula(table, "y = gather(t, i)", machine, method=method, grid="8x8x4")
            scatter = 'y = scatter(t, i, u, reduce="add")'
            grid = "8x8x4" if machine is IPU else "8x8x16"
            yield formula(f"{table}; u: f16[4096, 64]", scatter, machine, method=method, grid=grid)
        for method in ("accumulate", "running", "sort"):
            yield formula(keyed, "y = reduce_by_key(x, i, num_keys=4)", machine, method=method, grid="256x1x1")
        for method, grid in (("nonzeros", "64x1x2"), ("rows", "1x16x8")):
            yield formula("x: f16[4096, 16]; o: i32[65]", "y = segment_sum(x, o)", machine, method=method, grid=grid)
        yield from (formula(sparse, "y = csr_matvec(r, c, v, x)", machine, method=m) for m in ("nonzeros", "dense"))
        yield formula(routed, dispatch.format("y"), machine)
        yield formula(routed, f"{dispatch.format('b')}\ny = combine(b, s, g)", machine)
        short = sparse.replace("32768", "2048")
        for method in ("rows", "padded"):
            yield formula(short, "y = csr_matvec(r, c, v, x)", machine, method=method)
        yield formula(short, "y = csr_matvec(r, c, v, x)", machine, method="blocks", grid="1x8x8x1")
        yield formula(keyed, "y = reduce_by_key(x, i, num_keys=4)", machine, method="exact", grid="256x1x1")
        yield formula("t: f16[512, 8]; i: i32[512]; u: f16[512, 8]", "y = scatter(t, i, u)", machine, grid="8x8x1")
        yield formula("x: f16[4096, 16]; o: i32[65]", "y = segment_softmax(x, o)", machine, scan="8x8")


def windows():
    for machine, method in itertools.product((IPU, MESH), ("direct", "im2col")):
        for dtype, channels, grid in (("f16", 128, "1x4x2x2x8"), ("f32", 32, "1x8x8x2x1")):
            layer = f"x: {dtype}[1, {channels}, 16, 16]; w: {dtype}[32, {channels}, 3, 3]"
            yield formula(layer, "y = conv(x, w, padding=1)", machine, method=method, grid=grid)
        depthwise = "y = conv(x, w, stride=2, groups=64)"
        yield formula("x: f16[1, 64, 17, 17]; w: f16[64, 1, 5, 5]", depthwise, machine, method=method)
    for machine, pool in itertools.product((IPU, MESH), ("max_pool", "avg_pool")):
        yield formula("x: f16[2, 32, 16, 16]", f"y = {pool}(x, 3, stride=2, padding=1)", machine)


def others():
    for machine in (IPU, MESH):
        for dtype in ("f16", "f32"):
            rows = f"x: {dtype}[256, 1024]"
            for call in ("softmax(x)", "gelu(x)", "silu(x - 12)", "tanh(x)", "abs(x) ** 1.5", "cumsum(x, axis=1)"):
                yield formula(rows, f"y = {call}", machine)
            yield formula(f"{rows}; g: {dtype}[1024]; c: {dtype}[1024]", "y = layernorm(x + 100, g, c)", machine)
        for expand in ("false", "true"):
            yield formula("p: f32[4096, 128]; q: f32[4, 128]", f"y = sqdist(p, q, expand={expand})", machine)
        yield formula("x: f32[65536]", "y, i = topk(x, k=32)", machine)
        for method in ("pipelined", "cyclic"):
            yield formula("a: f32[96, 96]", "y, p = lu(a)", machine, method=method, grid="4x4")
        yield formula("a: f32[96, 64]", 'y = qr(a, mode="r")', machine, grid="4x4")


def attention_and_long_rows():
    for machine, method, dtype in itertools.product((IPU, MESH), ("plain", "flash"), ("f16", "f32")):
        heads = f"q: {dtype}[4, 128, 16]; k: {dtype}[2, 512, 16]; v: {dtype}[2, 512, 16]"
        yield formula(heads, "y = attention(q, k, v, causal=true)", machine, method=method, tiles="1x2x2x8x8")
    for machine, call in itertools.product((IPU, MESH), ("softmax(x)", "layernorm(x + 100, g, c)", "rmsnorm(x, g)")):
        yield formula("x: f32[2, 50257]; g: f32[50257]; c: f32[50257]", f"y = {call}", machine, split="8x8")


def streams():
    for dtype, method in itertools.product(("bf16", "f32"), ("multicast-2d", "multicast-1d", "dram-sharded")):
        yield product(dtype, 32 if method == "dram-sharded" else 128, 2048, 768, ("wormhole", "8x8"), method=method)


CASES = [*products(), *reductions(), *irregular(), *others(), *windows(), *attention_and_long_rows(), *streams()]


def scaled(factor):
    def mutate(compute, stage, args, arguments):
        made = compute(stage, args, arguments)
        return made._replace(results=(made.results[0] * factor, *made.results[1:]))

    return mutate


def without_operand(position):
    def mutate(compute, stage, args, arguments):
        return compute(stage, [0 * arg if at == position else arg for at, arg in enumerate(args)], arguments)

    return mutate


def without_a_partial(generator):
    """One tile's work is left out, once. A kernel that adds to a total leaves that as it was."""
    done = []

    def mutate(compute, stage, args, arguments):
        made = compute(stage, args, arguments)
        result = made.results[0].copy()
        before = args[2] if stage.routine == "gemm" and args[2:] else np.zeros_like(result)
        working = np.flatnonzero((result != before).reshape(len(result), -1).any(axis=1))
        if len(working) and not done:
            done.append(tile := generator.choice(working))
            result[tile] = before[tile]
        return made._replace(results=(result, *made.results[1:]))

    return mutate


def mutants(program, generator):
    """The kind of each, the value that it breaks, its stage, and what that computes instead."""
    calls = [step for step, _ in each_step(program.built.plan.steps) if isinstance(step, Compute)]
    makers = {probe.value.name: call.kernel.stages[probe.result.stage] for call in calls for probe in call.probes}
    yield "zeroed output", "y", makers["y"], scaled(0)
    yield "negated output", "y", makers["y"], scaled(-1)
    for call in calls:
        first = call.kernel.stages[0]
        if call.results[0].name.startswith("y, partials") or (first.routine == "gemm" and first.args[2:]):
            yield "dropped partial", "y", first, without_a_partial(generator)
            break
    if "z" in makers:
        yield "dropped bias", "z", makers["z"], without_operand(1)
    if makers["y"].routine == "layernorm":
        yield "dropped bias", "y", makers["y"], without_operand(2)


@contextmanager
def mutated(target, mutate):
    honest = ROUTINES[target.routine]

    def compute(stage, args, arguments):
        if stage is target:
            return mutate(honest.compute, stage, args, arguments)
        return honest.compute(stage, args, arguments)

    with patch.dict(ROUTINES, {target.routine: replace(honest, compute=compute)}):
        yield


def try_mutants(program, seed):
    """For each kind of mutant that the program has, whether it was caught."""
    caught = {}
    for kind, name, stage, mutate in mutants(program, np.random.default_rng(seed)):
        with mutated(stage, mutate):
            check = tw.run(program, seed=seed, check=True).check
        caught[kind] = not check.passed and check.failures[0].startswith(f"`{name}`")
    return caught


DISTRIBUTIONS = (
    lambda x, generator: x,
    lambda x, generator: np.abs(x) / 4,
    lambda x, generator: x * np.exp(generator.standard_normal(x.shape) - 1),
    lambda x, generator: x * (generator.random(x.shape) < 0.1),
    lambda x, generator: np.round(4 * x / x.std()) * x.std() / 4,
)


def alarms(program, seed):
    """Of an honest run. The seed also picks the floats: normal, positive, heavy-tailed, sparse, or of few values."""
    generator, shaped = np.random.default_rng(seed), DISTRIBUTIONS[seed % len(DISTRIBUTIONS)]
    seeded = bind(program.graph, None, seed).values
    data = {name: shaped(x, generator) if x.dtype.kind == "f" else x for name, x in seeded.items()}
    check = tw.run(program, data, check=True).check
    return check.failures + check.warnings


if __name__ == "__main__":
    counts, seeds, is_sound = Counter(), itertools.count(), True
    for number, case in enumerate(CASES):
        program = case.compiled()
        outcomes = [(kind, "caught" if caught else "MISSED") for kind, caught in try_mutants(program, number).items()]
        for seed in itertools.islice(seeds, max(-(-HONEST_RUNS // len(CASES)), len(DISTRIBUTIONS))):
            raised = alarms(program, seed)
            outcomes.append(("honest run", f"ALARM with seed {seed}: {raised[0]}" if raised else "quiet"))
        counts.update(outcomes)
        for kind, outcome in outcomes:
            if outcome not in ("caught", "quiet"):
                is_sound = False
                print(f"{case}: {kind}: {outcome}", flush=True)
    print(f"{len(CASES)} programs:", *(f"{kind}, {end}: {n}" for (kind, end), n in sorted(counts.items())), sep="\n  ")
    sys.exit(not is_sound)
