"""Seeded values for the inputs and params that not just any numbers suit: indices, offsets, masks, LU's matrix."""

from collections import defaultdict

import numpy as np

from tilewright.base.arrays import Array
from tilewright.base.errors import Error, suggest
from tilewright.frontend.data.seeding import deviations, generator_for, seeded
from tilewright.frontend.graph.ir import Graph, Value, walk
from tilewright.frontend.graph.linear import INTEGER, Linear, LinearForms
from tilewright.frontend.graph.origins import Origin, Origins
from tilewright.ops.index_map import IndexRule

DISTRIBUTIONS = ("uniform", "zipf", "same")


class Seeder:
    def __init__(self, graph: Graph, origins: Origins, seed: int, keys: str) -> None:
        if keys not in DISTRIBUTIONS:
            help = suggest(str(keys), DISTRIBUTIONS, "the distributions")
            raise Error(f"seeded keys have no distribution `{keys}`", help=help)
        self._seed, self._keys, self._deviations = seed, keys, deviations(graph)
        self._lowest: dict[Value, int] = defaultdict(int)
        self._highest: dict[Value, int] = {}
        self._offsets: dict[Value, list[Origin]] = defaultdict(list)
        self._unpivoted: dict[Value, list[Origin]] = defaultdict(list)
        nodes = list(walk(graph.nodes))
        uncast = {node.result: node.operands[0] for node in nodes if node.record.converts}
        linear, passes = LinearForms(), {node.body.index: node.body.count for node in nodes if node.body}
        for node in nodes:
            if not node.body and node.result.type == INTEGER:
                linear.note(node)
            for position, rule in node.index_rules.items():
                self._confine(linear.of(node.operands[position]), rule, passes, origins)
                origin = origins.of(node.operands[position])
                for leaf in origin.leaves:
                    self._highest[leaf] = min(rule.high, self._highest.get(leaf, rule.high))
                    if rule.is_offsets:
                        self._offsets[leaf].append(origin)
            if node.family == "elimination" and not node.attrs["pivot"]:
                origin = origins.of(uncast.get(node.operands[0], node.operands[0]))
                for leaf in origin.leaves:
                    self._unpivoted[leaf].append(origin)

    def _confine(self, form: Linear, rule: IndexRule, passes: dict[Value, int], origins: Origins) -> None:
        """Keeps an index such as `2 * position + i + 1` in range, in every pass of the loops."""
        unknown = [(value, factor) for value, factor in form.terms if value not in passes]
        if len(unknown) != 1:
            return
        value, factor = unknown[0]
        travels = [each * (passes[index] - 1) for index, each in form.terms if index in passes]
        least, most = (form.constant + sum(end(travel, 0) for travel in travels) for end in (min, max))
        low, high = (rule.low - least, rule.high - most)[:: 1 if factor > 0 else -1]
        for leaf in origins.of(value).leaves:
            self._lowest[leaf] = max(-(-low // factor), self._lowest[leaf])
            self._highest[leaf] = min(high // factor, self._highest.get(leaf, high // factor))

    def values(self, value: Value) -> Array:
        if value in self._highest:
            return self._indices(value)
        if value.dtype.format.is_integer and "mask" in value.name.lower():
            return _padding_mask(value)
        array = seeded(value, self._deviations[value], self._seed)
        for origin in self._unpivoted.get(value, ()):
            for positions in origin.positions(value):
                _make_dominant(array.reshape(-1), positions)
        return array

    def _indices(self, value: Value) -> Array:
        generator, highest = generator_for(value, self._seed), self._highest[value]
        lowest = min(self._lowest[value], highest) if highest >= 0 else 0
        flat = self._draw(generator, highest + 1 - lowest, value.type.elements) + np.int32(lowest)
        for origin in self._offsets.get(value, ()):
            for positions in origin.positions(value):
                rows = len(positions) - 1
                lengths = np.bincount(self._draw(generator, rows, highest), minlength=rows)[:rows]
                # Long rows side by side would be a second kind of skew.
                offsets = np.cumsum(np.append(0, generator.permutation(lengths)))
                flat[positions[positions >= 0]] = offsets[positions >= 0]
        return flat.reshape(value.shape)

    def _draw(self, generator: np.random.Generator, choices: int, count: int) -> Array:
        if self._keys == "same" or choices <= 1:
            return np.zeros(count, np.int32)
        if self._keys == "uniform":
            return generator.integers(0, min(choices, 2**31), count, np.int32)
        shares = np.cumsum(1 / np.arange(1, choices + 1))
        return np.asarray(np.searchsorted(shares, generator.random(count) * shares[-1]), np.int32)


def _padding_mask(value: Value) -> Array:
    """Ones, then a quarter of zeros. Models scale `1 - mask` by a huge number, which other integers overflow."""
    mask = np.ones(value.shape, np.int32)
    if value.shape:
        mask[..., value.shape[-1] - value.shape[-1] // 4 :] = 0
    return mask


def _make_dominant(flat: Array, positions: Array) -> None:
    """Raises the diagonal of the matrix at `positions` above the sums of its rows and of its columns."""
    if not positions.size or not flat.size:
        return
    sizes, diagonal = np.abs(flat[positions]), np.diagonal(positions)
    sums = np.maximum(sizes.sum(axis=0)[: len(diagonal)], sizes.sum(axis=1)[: len(diagonal)])
    flat[diagonal[diagonal >= 0]] = sums[diagonal >= 0] + 1
