"""Kernel prices against cycles measured on a C600. The figures are from osmarks/ipu-stack, 2026-09-13.

The laws were fitted to these points, so this shows that kernels reach the right law with the right sizes.
"""

import math

import msgspec
import pytest

import tilewright as tw
from tilewright.base.dtypes import F8, F16, F32, I32
from tilewright.machine.pricing import SAVED_LAUNCHES, price
from tilewright.ops.blocks import Block
from tilewright.ops.kernel import Input, Kernel, Signature, StageResult, stage

IPU = tw.load_machine("ipu21")
SUM = stage("combine", [Input(0)], F16, method="sum", divisor=1, streamed=False)


def cost(stages, operands, result, machine=IPU):
    domain = result._replace(dtype=stages[0].dtypes[0])
    return price(
        machine, Kernel(tuple(stages), (StageResult(len(stages) - 1),)), Signature(tuple(operands), (result,), domain)
    )


def gemm(dtype, rows, depth, columns, machine=IPU):
    out = F16 if dtype == F8 else dtype
    operands = [Block(dtype, shape, machine.panel(dtype)) for shape in ((rows, depth), (depth, columns))]
    return cost([stage("gemm", [Input(0), Input(1)], out)], operands, Block(out, (rows, columns), 16), machine)


def partial_sum(elements, partials):
    return cost([SUM], [Block(F16, (partials, elements))], Block(F16, (elements,)))


def rowwise(ops, rows, width):
    """A chain over rows of f16. `bias` adds one row, `add` a whole block, and `cast` gives f8."""
    block, stages, operands = Block(F16, (rows, width)), [], [Block(F16, (rows, width))]
    for op in ops.split("+"):
        more = {"bias": [(1, width)], "add": [(rows, width)], "layernorm": [(1, width)] * 2}.get(op, [])
        args = [
            StageResult(len(stages) - 1) if stages else Input(0),
            *(Input(len(operands) + i) for i in range(len(more))),
        ]
        operands += [Block(F16, shape) for shape in more]
        stages.append(stage("add" if op == "bias" else op, args, F8 if op == "cast" else F16))
    return cost(stages, operands, block._replace(dtype=stages[-1].dtypes[0]))


def sum_bias_gelu(rows, columns, partials):
    stages = [SUM, stage("add", [StageResult(0), Input(1)], F16), stage("gelu", [StageResult(1)], F16)]
    operands = [Block(F16, (partials, rows, columns), 16), Block(F16, (1, columns), 16)]
    return cost(stages, operands, Block(F16, (rows, columns), 16))


def cast(shape, panel):
    return cost([stage("cast", [Input(0)], F8)], [Block(F16, shape, panel // 2)], Block(F8, shape, panel))


MEASURED = [
    (gemm, (F8, 244, 128, 64), 18_576),
    (gemm, (F8, 82, 192, 160), 29_508),
    (gemm, (F8, 122, 160, 128), 26_232),
    (gemm, (F8, 57, 128, 80), 8124),
    (gemm, (F16, 81, 80, 80), 12_402),
    (gemm, (F16, 184, 288, 48), 48_654),
    (partial_sum, (8, 2), 360),
    (partial_sum, (2208, 28), 18_222),
    (partial_sum, (2624, 6), 7218),
    (partial_sum, (1264, 6), 3690),
    (sum_bias_gelu, (82, 32, 6), 17_898),
    (rowwise, ("bias+gelu", 1, 16), 540),
    (rowwise, ("bias+gelu", 1, 2152), 8556),
    (rowwise, ("bias+gelu", 3, 2208), 25_746),
    (rowwise, ("gelu", 1, 96), 792),
    (rowwise, ("gelu", 1, 2208), 10_956),
    (rowwise, ("bias+gelu+cast", 1, 2152), 13_776),
    (rowwise, ("gelu+cast", 1, 1152), 6498),
    (rowwise, ("add", 1, 1152), 1368),
    (rowwise, ("layernorm", 1, 144), 2196),
    (rowwise, ("layernorm", 3, 1152), 19_938),
    (rowwise, ("add+layernorm", 1, 576), 4992),
    (rowwise, ("add+layernorm", 3, 1152), 24_864),
]
DERIVED = [(((62_976,), 0), 16_458), (((164, 384), 32), 24_174), (((65, 128), 32), 4794), (((1, 2152), 32), 5496)]


@pytest.mark.parametrize(("kernel", "shape", "cycles"), MEASURED)
def test_a_measured_kernel_is_priced_within_two_percent(kernel, shape, cycles):
    assert kernel(*shape).cycles == pytest.approx(cycles, rel=0.02)
    assert kernel(*shape).basis == "measured"


@pytest.mark.parametrize(("shape", "cycles"), DERIVED)
def test_a_cast_to_f8_is_priced_within_five_percent(shape, cycles):
    assert cast(*shape).cycles == pytest.approx(cycles, rel=0.05)
    assert cast(*shape).basis == "derived"


def test_a_law_outside_its_measured_range_counts_as_assumed():
    assert rowwise("bias+gelu", 1, 94).basis == "assumed"


def test_an_unmeasured_epilogue_saves_only_a_launch():
    fused, parts = rowwise("gelu+add", 1, 960), [rowwise(op, 1, 960) for op in ("gelu", "add")]
    assert fused.basis == "derived"
    assert fused.sources[SAVED_LAUNCHES] == -min(part.launch for part in parts)
    assert sum(cycles for cycles in fused.sources.values() if cycles > 0) == fused.cycles
    assert fused.cycles == sum(part.cycles for part in parts) - min(part.launch for part in parts) - IPU.call_cycles


def test_a_fused_kernel_is_as_weak_as_its_weakest_part():
    assert rowwise("gelu+add", 1, 94).basis == rowwise("abs+add", 1, 960).basis == "assumed"


def elementwise(op, dtype, elements, operands=1, machine=IPU, out=None):
    block, out = Block(dtype, (elements,)), out or dtype
    args = [Input(index) for index in range(operands)]
    return cost([stage(op, args, out)], [block] * operands, block._replace(dtype=out), machine)


@pytest.mark.parametrize(
    ("op", "dtype", "out", "operands", "cycles", "elements"),
    [
        ("mul", F32, F32, 2, 3, 2),
        ("div", F16, F16, 2, 21, 4),
        ("floordiv", I32, I32, 2, 277, 1),
        ("lt", F32, F32, 2, 14, 4),
        ("exp", F16, F16, 1, 4, 4),
        ("tanh", F32, F32, 1, 12, 2),
        ("gelu_exact", F32, F32, 1, 22, 1),
        ("cast", F32, F16, 1, 2, 4),
        ("cast", F16, F32, 1, 1, 2),
        ("cast", F16, I32, 1, 2, 1),
    ],
)
def test_an_op_runs_at_its_vendors_rate(op, dtype, out, operands, cycles, elements):
    """From graphcore/poplibs: each of six workers does so many elements in so many of its own cycles."""
    found = elementwise(op, dtype, 1001, operands, out=out)
    assert found.cycles - found.launch - IPU.call_cycles == 6 * math.ceil(math.ceil(1001 / 6) / elements) * cycles
    assert found.basis == "derived"


def test_an_op_with_no_rate_of_its_own_falls_back_to_its_class():
    assert elementwise("abs", F32, 100).laws == ("arithmetic",)


def test_a_type_can_be_priced_as_another_and_then_counts_as_assumed():
    machine = msgspec.structs.replace(IPU, computes_as={"f16": "f32"})
    for op in ("exp", "abs"):
        assert elementwise(op, F16, 960, machine=machine).cycles == elementwise(op, F32, 960).cycles
    assert gemm(F16, 64, 64, 64, machine)[:3] == (*gemm(F32, 64, 64, 64)[:2], "assumed")


def test_wide_results_of_a_narrow_product_have_their_price():
    operands = [Block(F16, (64, 64), 16)] * 2
    wide = cost([stage("gemm", [Input(0), Input(1)], F32)], operands, Block(F32, (64, 64), 16))
    assert gemm(F16, 64, 64, 64).cycles < wide.cycles < gemm(F32, 64, 64, 64).cycles


@pytest.mark.parametrize("name", ["ipu21", "wse2"])
def test_no_product_beats_the_machines_peak(name):
    machine = tw.load_machine(name)
    for dtype in (F32, F16, F8):
        if peak := machine.peak_flop_per_cycle.get(dtype.kind):
            product = gemm(dtype, 4096, 256, 256, machine)
            assert product.flops == 2 * 4096 * 256 * 256 <= peak * product.cycles


def test_a_kernel_without_a_law_is_an_error_and_never_free():
    machine = msgspec.structs.replace(IPU, laws={name: law for name, law in IPU.laws.items() if name != "gemm_f32"})
    with pytest.raises(tw.Error, match="no law that prices `gemm` on f32"):
        gemm(F32, 4, 16, 16, machine)
