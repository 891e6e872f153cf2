"""Which banks a window touches, and the machines that have banks."""

import itertools
import random
import statistics
from dataclasses import replace

import numpy as np
import pytest

import tilewright as tw
from tilewright.base.cursors import Cursor
from tilewright.base.dtypes import DType
from tilewright.machine.dram import Dram, Paged, Window, requests
from tilewright.studies.validate import validation
from tilewright.studies.validate.transfers import time_transfer

ROWS = {point.id: point for point in validation.carried("wormhole")}


@pytest.mark.parametrize("seed", range(60))
def test_requests_are_the_pages_that_a_shard_touches(seed):
    rng = random.Random(seed)
    banks, page = rng.choice([1, 3, 8, 12]), (rng.choice([1, 4]), rng.choice([2, 8]))
    dram = Dram(places=((0, 0),) * banks, bank_bytes=1, bytes_per_cycle=1, latency_cycles=0, page=page)
    layers, rows, columns = rng.randint(1, 3), rng.randint(2, 30), rng.randint(2, 60)
    array = Paged("x", DType("bf16"), (layers, rows, columns), rng.choice(("interleaved", "sharded", "skewed")))
    shape, strides = ((rows, columns), (columns, 1)) if rng.random() < 0.6 else ((columns, rows), (1, columns))
    axis, step, passes = rng.randrange(2), rng.randrange(9), {"i": rng.randrange(3), "layer": rng.randrange(layers)}
    window = Window(shape, strides, 0, ((Cursor("i"), axis, step),), ((Cursor("layer"), rows * columns),))
    origins, extents = (np.array([[rng.randint(least, n) for n in shape] for _ in range(4)]) for least in (0, 1))
    across, expected = -(-columns // page[1]), np.zeros((4, banks), int)
    for shard, (origin, extent) in enumerate(
        zip(origins + np.eye(2, dtype=int)[axis] * step * passes["i"], extents, strict=True)
    ):
        inside = (range(first, min(first + n, end)) for first, n, end in zip(origin, extent, shape, strict=True))
        elements = (
            passes["layer"] * rows * columns + i * strides[0] + j * strides[1] for i, j in itertools.product(*inside)
        )
        for down, along in {(n // columns // page[0], n % columns // page[1]) for n in elements}:
            places = {"interleaved": down * across + along, "sharded": along // -(-across // banks)}
            expected[shard, places.get(array.banking, down + along) % banks] += 1
    found = requests(dram, array, window, origins, extents, passes, scattered=False)
    assert found.count.tolist() == expected.tolist()
    assert found.bytes.tolist() == (expected * 2 * page[0] * page[1]).tolist()


def test_scattered_rows_take_a_request_for_each_width_of_a_page():
    dram, array = tw.load_machine("wormhole").dram, Paged("x", DType("bf16"), (500, 96))
    found = requests(dram, array, Window((500, 96), (96, 1)), np.zeros((1, 2), int), np.array([[5, 96]]), {}, True)
    assert found.count.tolist() == [[2] * 3 + [1] * 9] and found.bytes.sum() == 5 * 96 * 2


def test_scattered_readers_are_slow_on_the_network_whose_replies_run_along_the_banks():
    machine, sizes = tw.load_machine("wormhole"), {"bytes": "1048576", "tiles": "12", "banks": "12"}

    def cycles(kind, placement):
        return [time_transfer(machine, kind, sizes | {"placement": placement, "network": n}) for n in "01"]

    chosen, reads, writes = cycles("dram_read", "chosen"), cycles("dram_read", "random"), cycles("dram_write", "random")
    assert chosen[0] == chosen[1] < reads[0]  # so no rate tells the two apart
    assert reads[1] > 1.8 * reads[0] and writes[0] > 1.8 * writes[1]


@pytest.mark.parametrize(
    ("texts", "median", "worst"),
    [
        (("512x1024x2048", "_2048x2048x2048", "hifi4_3072x4096x"), 0.06, 0.15),
        (("noc_", "multicast", "dram_read"), 0.08, 0.3),
    ],
    ids=["products", "transfers"],
)
def test_the_wormhole_is_near_its_measurements(texts, median, worst):
    points = [point for point in ROWS.values() if any(text in point.id for text in texts)]
    errors = [abs(comparison.error) for comparison in validation.validate("wormhole", points)]
    assert statistics.median(errors) < median and max(errors) < worst


@pytest.mark.parametrize("row", ["mm_bf16_hifi4_512x512x512", "mm_bfp4_lofi_8192x8192x8192"])
@pytest.mark.parametrize(("name", "tiles"), [("wormhole", "3x2"), ("blackhole", "13x10")])
def test_a_row_runs_at_sizes_that_its_block_does_not_divide(row, name, tiles):
    point = replace(ROWS[row], sizes={"M": "300", "K": "600", "N": "420"}, tiles=tiles)
    point = replace(point, settings={"runtime.dispatch": "once"})  # the library would refuse such a block
    [comparison] = validation.validate(name, [point])
    assert comparison.reason == "" and comparison.simulated > tw.load_machine(name).launch_cycles


@pytest.mark.parametrize("row", ["mm_bfp4_lofi_1024x1024x2048", "mm_bfp4_lofi_4096x4096x4096"])
def test_the_planner_finds_a_block_about_as_good_as_the_vendors(row):
    pins = {key: value for key, value in ROWS[row].pins.items() if key != "c.block"}
    [comparison] = validation.validate("wormhole", [replace(ROWS[row], pins=pins)])
    assert comparison.reason == "" and comparison.error < 0.15


@pytest.mark.parametrize(
    ("name", "kind", "sizes", "message"),
    [
        ("ipu21", "tile_read", {}, "timed on a torus"),
        ("wormhole", "multicast", {"width": "9"}, "`width` is `9`"),
        ("wormhole", "tile_write", {"byte": "9"}, "no size `byte`"),
        ("wormhole", "dram_read", {"placement": "near"}, "not a placement"),
    ],
)
def test_a_transfer_that_cannot_be_is_refused(name, kind, sizes, message):
    with pytest.raises(tw.Error, match=message):
        time_transfer(tw.load_machine(name), kind, sizes)


def test_the_rate_of_a_bank_can_be_set():
    point = ROWS["dram_read_bank_64x8192"]
    usual, halved = validation.validate("wormhole", [point, replace(point, settings={"dram.bytes_per_cycle": "11.1"})])
    assert halved.simulated - usual.simulated == pytest.approx(64 * 8192 / 22.2, abs=1)


def test_the_blackhole_has_the_wormholes_laws_and_measurements_of_its_own():
    blackhole, wormhole = map(tw.load_machine, ("blackhole", "wormhole"))
    assert blackhole.laws.keys() == wormhole.laws.keys() and blackhole.rates.keys() == wormhole.rates.keys()
    own = {point.id for point in validation.carried("blackhole")}
    assert own and not own & ROWS.keys()
