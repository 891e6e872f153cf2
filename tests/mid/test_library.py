"""On a card each op is a program, and a plan keeps to the rules of the library that runs them."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from cards import resident

import tilewright as tw
from tilewright.runtime.profile.summary import summarise
from tilewright.runtime.timing.spans import SYNC

ROOT = Path(__file__).parents[2]
CHIPS = ("wormhole", "blackhole")
PRODUCT = "input a: bf16[256, 192]\nparam b: bf16[192, 256]\nparam d: bf16[256]\nc = a @ b\n"
PLAIN = PRODUCT + "y = c"
ONE_STRIP = PLAIN.replace("[256, 192]", "[32, 192]")
BATCHES = "input a: bf16[4, 64, 64]\ninput b: bf16[4, 64, 64]\nc = a @ b\ny = relu(c)"
MATRIX = "input x: bf16[64, 128]\ninput z: bf16[64, 128]\nparam g: bf16[128]\n"
ATTENTION = "input q: bf16[2, 64, 32]\nc = attention(q, q, q)\ny = c * 2"
IMAGE = "input x: bf16[1, 32, 8, 8]\nparam w: bf16[32, 32, 3, 3]\ny = conv(x, w)"
ON_2X2 = "c.method=multicast-2d c.grid=2x2 "
MLP = """
input x: bf16[128, 128]
param w: bf16[128, 256]
param b: bf16[256]
param v: bf16[256, 128]
up = x @ w
act = relu(up + b)
down = act @ v
y = down + x
"""


def compiled(text, pins="", machine=None, effort=0):
    machine = machine or tw.load_machine("wormhole", "4x2")
    return tw.compile(tw.parse(text + "\noutput y"), machine, dict(p.split("=") for p in pins.split()), effort=effort)


def programs_of(program):
    return [each["name"] for each in summarise(tw.run(program, timing_only=True).profile)["programs"]]


# A model, pins of which the last breaks a rule, and words of that rule.
RULES = [
    (PLAIN, "c.method=cannon", "ttnn has no such config"),
    (PLAIN, "c.method=blocked", "ttnn never splits K"),
    (PLAIN, "c.method=dram-sharded", "at most 32 rows"),
    (ONE_STRIP, "b.memory=sram-interleaved c.method=dram-sharded", "weights that lie in DRAM"),
    (ONE_STRIP, "c.method=dram-sharded c.grid=1x3", "the tiles at the banks"),
    (PLAIN, "c.method=multicast-1d c.grid=2x2", "runs on a line of tiles"),
    (PLAIN, "c.method=multicast-2d c.grid=1x8", "2 rows of 4"),
    (PLAIN, ON_2X2 + "c.block=128x128x48", "whole tiles of 32 x 32"),
    (PLAIN, ON_2X2 + "c.block=128x128x128", "(in0_block_w) must divide K, which is 6 tiles: take 32, 64, 96, 192"),
    (PLAIN, ON_2X2 + "c.block=96x128x32", "a block must divide a tile's share of the result, and that share is 128x"),
    (PLAIN, ON_2X2 + "c.memory=sram c.block=64x128x32", "a sharded result is made in one block"),
    (PLAIN, ON_2X2 + "c.block=128x128x32 c.subblock=16x32", "each a multiple of 32"),
    (PLAIN, ON_2X2 + "c.block=128x128x32 c.subblock=96x32", "a sub-block must divide the block"),
    (PLAIN, ON_2X2 + "c.block=128x128x32 c.partials=bf16 c.subblock=128x128", "at most 8 tiles"),
    (PLAIN, ON_2X2 + "c.block=128x128x32 c.partials=f32 c.subblock=64x128", "4 with partial sums in f32"),
    (PLAIN, ON_2X2 + "c.block=128x128x32 c.memory=sram c.subblock=64x64", "spans the block's width"),
    (PLAIN, "c.kernel=own", "`kernels=custom` prices a kernel of your own"),
    (PRODUCT + "y = c * d", "c.fusion=mul", "only a bias and one activation"),
    (PRODUCT + "y = relu(c) + d", "c.fusion=relu+add", "only a bias and one activation"),
    (PRODUCT + "y = tanh(relu(c))", "c.fusion=relu+tanh", "only a bias and one activation"),
    (PRODUCT + "y = relu(c)\noutput c", "c.fusion=relu", "a program of ttnn has one result"),
    (PRODUCT + "y = relu(cast(c, f32))", "c.fusion=cast+relu", "converts a result only as it stores it"),
    (PRODUCT + "y = cast(c, i32)", "c.fusion=cast", "no such cast"),
    (BATCHES, "c.fusion=relu", "nothing into a product of two batches"),
    (BATCHES, "c.memory=sram", "this is a batch"),
    (MATRIX + "c = x + z\ny = c * z", "c.fusion=mul", "only functions of one tensor"),
    (MATRIX + "c = rmsnorm(x, g)\ny = relu(c)", "c.fusion=relu", "runs `rmsnorm` as a program by itself"),
    (MATRIX + "c = x + z\ny = softmax(c)", "c.fusion=softmax", "runs `softmax` as a program by itself"),
    (MATRIX + "y = x + z", "y.memory=sram y.owners=4x1", "shards are whole tiles"),
    (MATRIX + "y = rotary(x, g, g)", "y.memory=sram y.owners=2x2", "`rotary` needs whole rows"),
    (MATRIX + "y = softmax(x)", "y.split=2", "`softmax` takes whole rows"),
    (MATRIX + "y = softmax(x)", "y.memory=sram", "of such rows is interleaved"),
    (MATRIX + "y = rmsnorm(x, g)", "y.memory=sram y.split=1", "on whole rows writes an interleaved result"),
    (MATRIX + "y = concat([x, z], axis=0)", "y.memory=sram", "joins interleaved tensors"),
    (MATRIX + "y = sum(x, axis=0)", "y.memory=sram", "writes an interleaved result"),
    (MATRIX + "state c: bf16[99, 128]\nc = update(c, x, at=[3])\ny = x", "c.memory=sram", "caches are interleaved"),
    (ATTENTION, "c.method=plain", "never stores its scores"),
    (ATTENTION, "c.queries=48", "chunks are multiples of 32"),
    (ATTENTION, "c.block=16", "chunks are multiples of 32"),
    (ATTENTION, "c.fusion=mul", "attention has no epilogue"),
    (ATTENTION, "c.memory=sram", "attention writes an interleaved result"),
    (IMAGE, "y.method=im2col", "gathers each window as it goes"),
]


@pytest.mark.parametrize(
    ("text", "pins", "rule"), RULES, ids=[f"{pins.split()[-1]} {rule[:24]}" for _, pins, rule in RULES]
)
def test_a_refusal_names_the_rule(text, pins, rule):
    with pytest.raises(tw.Error, match=r"the pin asks for") as caught:
        compiled(text, pins)
    assert rule in caught.value.message


@pytest.mark.parametrize(
    ("text", "pins"),
    [
        (PLAIN, "c.kernel=own c.method=blocked c.grid=2x2x2"),
        (PRODUCT + "y = c * d", "c.fusion=mul"),
        (MATRIX + "c = x + z\ny = c * z", "c.fusion=mul"),
        (ATTENTION, "c.kernel=own c.method=plain"),
        (IMAGE, "y.kernel=own y.method=im2col"),
    ],
)
def test_custom_kernels_do_what_the_library_refuses(text, pins):
    program = compiled(text, f"kernels=custom {pins}")
    assert {f"{key}={value}" for key, value in program.recipe.items()} >= set(pins.split())
    assert tw.run(program, check=True).check.passed


def test_blocks_of_shards_are_rectangles():
    with pytest.raises(tw.Error, match="blocks of shards are rectangles"):
        compiled(MATRIX + "y = x + z", "y.memory=sram y.owners=2x4", tw.load_machine("wormhole", "3x3"))


def test_an_overflow_lists_the_buffers_and_blocks_that_fit():
    text, machine = (
        "input a: bf16[1024, 2048]\nparam b: bf16[2048, 1024]\ny = a @ b",
        tw.load_machine("wormhole", "2x2"),
    )
    pins = "y.method=multicast-2d y.grid=2x2 y.partials=bf16 "
    with pytest.raises(tw.Error) as caught:
        compiled(text, pins + "y.block=512x512x256", machine)
    message = caught.value.message
    assert re.findall(r"([\d,]+)  (the .*)", message) == [
        ("524,288", "the left operand's blocks"),
        ("524,288", "the right operand's blocks"),
        ("524,288", "the result's block"),
    ]
    assert f"need 1,572,864 bytes of a tile's SRAM, of {machine.tensor_bytes:,}" in message
    advised = re.findall(r"`(y\.block=\w+)`", message.splitlines()[-1])
    assert len(advised) == 2
    for pin in advised:
        assert compiled(text, pins + pin, machine).peak_tile_bytes <= machine.sram_bytes


@pytest.mark.parametrize("chip", CHIPS)
def test_each_freedom_makes_a_layer_faster_and_keeps_its_values(chip):
    rng, machine = np.random.default_rng(0), tw.load_machine(chip, "2x2")
    shapes = {"x": (128, 128), "w": (128, 256), "b": (256,), "v": (256, 128)}
    data = {name: rng.integers(-1, 2, shape) * (rng.random(shape) < 0.2) for name, shape in shapes.items()}
    expected = np.maximum(data["x"] @ data["w"] + data["b"], 0) @ data["v"] + data["x"]
    results = [tw.run(compiled(MLP, f"kernels={each}", machine), data) for each in ("stock", "library", "custom")]
    for result in results:
        np.testing.assert_array_equal(result.outputs["y"].astype(np.float32), expected)
    assert results[0].cycles > results[1].cycles > results[2].cycles


def test_stock_fuses_nothing_and_keeps_every_tensor_in_dram():
    program = compiled(MLP, "kernels=stock")
    assert programs_of(program) == ["matmul", "add", "relu", "matmul", "add"]
    assert {value for key, value in program.recipe.items() if key.endswith(".memory")} == {"dram"}


def test_by_default_a_plan_has_the_librarys_fusions_and_loads_into_dram():
    recipe = (program := compiled(MLP)).recipe
    assert (recipe["kernels"], recipe["up.fusion"], recipe["down.fusion"]) == ("library", "add+relu", "off")
    assert {recipe[f"{name}.memory"] for name in "xwbvy"} == {"dram"}
    assert programs_of(program).count("matmul") == 2


def test_a_change_of_layout_is_a_program():
    pins = "c.memory=sram c.owners=2x1 y.memory=dram y.owners=2x2"
    names = programs_of(compiled(MATRIX + "c = relu(x)\ny = rmsnorm(c, g)", pins))
    assert names == ["relu", "reshard c", "rmsnorm", "unshard y"]


@pytest.mark.parametrize("shape", [[128], [1, 128], [1, 64, 128], [2, 32, 128], [1, 2, 1, 128]])
@pytest.mark.parametrize("norm", ["rmsnorm(x, g)", "layernorm(x, g, g)"])
def test_a_sharded_norm_takes_the_last_axis_of_any_rank(shape, norm):
    program = compiled(f"input x: bf16{shape}\nparam g: bf16[128]\ny = {norm}", "y.split=4")
    assert tw.run(program, check=True).check.passed


@pytest.mark.parametrize(
    ("text", "pins"),
    [
        ("input x: bf16[1]\ny = softmax(x)", ""),
        ("input x: bf16[96, 2]\nparam w: bf16[196, 2]\ny = update(w, x, at=[94])", "kernels=custom"),
        ("input x: i32[31, 96]\nparam w: i32[95, 96]\ny = update(w, x, at=[39])", "memory=sram"),
        ("input x: bf16[3, 1]\nparam w: bf16[3, 64]\ny = reshape(x, [1, 3]) @ w", "memory=sram y.method=multicast-2d"),
    ],
)
def test_awkward_shapes_run_and_replay(text, pins):
    program = compiled(text, pins, machine := tw.load_machine("wormhole", "2x2"))
    assert tw.run(program, check=True).check.passed
    again = tw.compile(program.graph, machine, recipe=program.recipe, effort=0)
    assert again.built.fingerprint == program.built.fingerprint


@pytest.mark.parametrize(
    "text",
    [
        "input x: f32[40, 512]\ny = rotary(x, x * 2, x * 3)",
        "input x: bf16[2, 40, 2]\ninput k: bf16[2, 2000, 2]\ny = attention(x, k, k)",
        "input x: bf16[40, 512]\ny = attention(x, x, x)",
    ],
    ids=["wide rows", "narrow heads", "wide heads"],
)
def test_an_op_fits_where_whole_pages_of_it_would_not(text):
    machine = tw.load_machine("wormhole", "2x2", {"sram_bytes": tw.load_machine("wormhole").reserved_bytes + 100_000})
    assert tw.run(compiled(text, machine=machine), check=True).check.passed


def test_a_plain_pin_yields_to_a_pin_of_one_value():
    recipe = compiled(MLP, "memory=sram-interleaved w.memory=dram phases=2 down.phases=1").recipe
    assert (recipe["w.memory"], recipe["v.memory"], recipe["act.memory"]) == ("dram", *["sram-interleaved"] * 2)
    assert (recipe["up.phases"], recipe["down.phases"]) == ("2", "1")


@pytest.mark.parametrize(
    ("machine", "pin", "words"),
    [
        (("ipu21", 4), "kernels=stock", "one program of Tilewright's own kernels"),
        (("wormhole", 4), "kernels=library", "one program of Tilewright's own kernels"),
        (("wormhole", 4), "memory=sram-interleaved", "does not have"),
        (("wormhole", 4), "w.memory=sram-interleaved", "a program for each op"),
        (("wormhole", 4), "kernels=stok", "did you mean `stock`"),
        (("ipu21", 4), "phases=2", "multiplies in one go"),
    ],
)
def test_a_resident_machine_refuses_the_pins_of_a_runtime(machine, pin, words):
    with pytest.raises(tw.Error, match=words):
        compiled(MLP.replace("bf16", "f16"), pin, resident(*machine))


@pytest.mark.parametrize("kernels", ["stock", "library", "custom"])
def test_a_run_is_its_programs_and_the_gaps_between_them(kernels):
    text = MLP + "repeat i in 3 {\ny = softmax(y) * y\n}"
    result = tw.run(compiled(text, f"kernels={kernels}"), timing_only=True)
    machine, summary, spans = result.profile.machine, summarise(result.profile), result.profile.spans
    gaps = (sum(each["passes"] for each in summary["programs"]) - 1) * machine.runtime.gap_cycles
    assert gaps > 0 and sum(each["cycles"] for each in summary["programs"]) + gaps == result.cycles
    assert result.seconds == pytest.approx(result.kernel_seconds + gaps / machine.clock_hz)
    assert (summary["seconds"], summary["kernel_seconds"]) == (result.seconds, result.kernel_seconds)

    is_launch = spans["kind"] == SYNC
    ends = [*np.unique(spans["start"][is_launch]).tolist(), result.cycles]
    assert len(ends) - 2 == gaps // machine.runtime.gap_cycles
    for before, end in itertools.pairwise(ends):
        own = ~is_launch & (spans["start"] >= before) & (spans["start"] < end)
        assert spans["end"][own].max() == end
        assert (
            spans["start"][own].min()
            == before + machine.runtime.gap_cycles * bool(before) + machine.runtime.start_cycles
        )


def test_the_gap_is_no_part_of_the_kernels_time():
    recipe = compiled(MLP, "kernels=stock").recipe
    machines = (tw.load_machine("wormhole", "4x2", {"runtime.gap_cycles": gap}) for gap in (100, 1100))
    short, long = (tw.run(tw.compile(tw.parse(MLP + "output y"), m, recipe=recipe), timing_only=True) for m in machines)
    assert long.cycles - short.cycles == 4 * 1000 and long.kernel_seconds == short.kernel_seconds


def test_a_resident_model_has_no_gaps():
    result = tw.run(compiled(MLP, machine=resident("wormhole", "2x2")), timing_only=True)
    assert result.kernel_seconds == result.seconds and not summarise(result.profile)["programs"]


@pytest.mark.parametrize(
    ("options", "is_said"),
    [
        ("", False),
        ("--pin w.memory=sram-interleaved", True),
        ("--pin w.memory=sram", True),
        ("--set runtime.dispatch=once --pin w.memory=sram", True),
        ("--set runtime.dispatch=once --pin w.memory=dram", False),
    ],
)
def test_a_plan_with_weights_in_sram_says_that_a_whole_model_could_not(cli, options, is_said):
    Path("m.tw").write_text("input x: bf16[32, 1024]\nparam w: bf16[1024, 1024]\ny = x @ w\noutput y")
    for command in ("compile", "run --timing-only"):
        outcome = cli(*f"{command} m.tw --machine wormhole --tiles 4x2 --effort 0 {options}".split())
        text = " ".join((outcome.out + outcome.err).split())
        assert outcome.status == 0
        assert ("2,097,152 bytes of weights in SRAM (`w`), which holds 5 such blocks" in text) == is_said
        assert ("a whole model" in text) == is_said


def test_only_the_runtimes_own_folder_knows_its_name():
    levels = ("base", "driver", "frontend", "low", "machine", "mid", "ops", "runtime")
    kinds = (".py", ".lark", ".html", ".js", ".css")
    sources = (path for level in levels for path in (ROOT / level).rglob("*") if path.suffix in kinds)
    knowing = {path.parent for path in sources if "ttnn" in path.read_text("utf-8").lower()}
    own = ROOT / "mid" / "runtimes" / "ttnn"
    assert knowing == {own, own / "rules", own / "export"}


def test_an_unknown_library_is_refused():
    with pytest.raises(tw.Error, match="no library `tnn`"):
        compiled(MLP, machine=tw.load_machine("wormhole", 4, {"runtime.library": "tnn"}))
