"""Exports of random models: `python tests/support/random_exports.py FIRST LAST` prints each seed that goes wrong.

Two seeds in three are made of an encoder's or a decoder's parts, and the third of any ops. Each has random shapes,
types, tiles and pins. Its script must give the reference's values on the stand-in, or else be refused with a reason.
"""

import random
import re
import sys
import traceback
from collections import defaultdict

from exported import errors
from random_graphs import LENGTHS, PAGED_LENGTHS, random_model, randomly_pinned

import tilewright as tw

TOLERANCE = 0.05  # of the 2-norm. The script rounds less often than the model, and block floats magnify that
ACTIVATIONS = ("gelu({})", 'gelu({}, approximate="none")', "relu({})", "silu({})", "tanh({})", "clip({}, -1, 2)")
FUNCTIONS = (*ACTIVATIONS, "{} * 0.5", "2 - {}", "sigmoid({})", "sqrt(abs({}) + 1)", "{} / 3", "maximum({}, -0.5)")


class Layers:
    """Each part takes `h`, of `[rows, width]`, to another such tensor."""

    def __init__(self, rng):
        self.rng, self.declared, self.count = rng, [], 0
        self.dtype = rng.choice(["bf16", "bf16", "bf16", "f32", "f16"])
        self.users, self.tokens = rng.choice([(1, 1), (4, 1), (32, 1), (1, 32), (1, 40), (2, 64), (3, 20), (1, 288)])
        self.rows, self.width = self.users * self.tokens, rng.choice([32, 64, 96, 100, 256, 384])
        self.layers = rng.choice([0, 0, 1, 2, 3])

    def name(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def param(self, *shape, dtype=None):
        name, stack = self.name("w"), [self.layers] * bool(self.layers)
        self.declared.append(f"param {name}: {dtype or self.dtype}{[*stack, *shape]}")
        return name + "[layer]" * bool(self.layers)

    def linear(self, x, depth, width):
        rng = self.rng
        dtype = rng.choice(["bf16", "bfp8", "bfp4"]) if self.dtype == "bf16" else self.dtype
        turned = rng.random() < 0.3
        weight = (
            f"transpose({self.param(width, depth, dtype=dtype)})" if turned else self.param(depth, width, dtype=dtype)
        )
        return f"({x} @ {weight}" + f" + {self.param(width)}" * (rng.random() < 0.5) + ")"

    def mlp(self):
        rng, hidden = self.rng, self.rng.choice([32, 72, 160, 512, 1536])
        up = rng.choice(ACTIVATIONS).format(self.linear("h", self.width, hidden))
        up = f"({up} * {self.linear('h', self.width, hidden)})" if rng.random() < 0.4 else up
        up = f"cast(cast({up}, bfp8), bf16)" if self.dtype == "bf16" and rng.random() < 0.3 else up
        return [f"h = h + {self.linear(up, hidden, self.width)}"]

    def norm(self):
        scale, shift = self.param(self.width), self.param(self.width)
        spelled = f"h * rsqrt(mean(h * h, axis=-1, keepdims=true) + 0.001) * {scale}"
        return ["h = " + self.rng.choice([f"layernorm(h, {scale}, {shift})", f"rmsnorm(h, {scale})", spelled])]

    def functions(self):
        rng, other = self.rng, self.param(*self.rng.choice([(self.width,), (self.rows, 1), (self.rows, self.width)]))
        first, last = rng.choices(FUNCTIONS, k=2)
        join = rng.choice(["{} + {}", "{} * {}", "{1} - {0}", "minimum({}, {})", "where({1} > 0, {0}, 0.5)"])
        softmax = [f"h = h + softmax(h, axis={rng.choice([0, -1])})"] * (rng.random() < 0.3)
        return [f"h = {last.format('(' + join.format('(' + first.format('h') + ')', other) + ')')}", *softmax]

    def attention(self):
        rng, users, tokens = self.rng, self.users, self.tokens
        shared, group, size = rng.choice([1, 2, 3]), rng.choice([1, 1, 2, 4]), rng.choice([32, 32, 64, 96, 24])
        counts, qkv = {"q": shared * group, "k": shared, "v": shared}, self.name("qkv")
        is_merged, first, heads = rng.random() < 0.5, 0, {}
        lines = [f"{qkv} = {self.linear('h', self.width, sum(counts.values()) * size)}"] * is_merged
        rotates = rng.random() < 0.4
        for part, count in counts.items():
            own = (
                f"{qkv}[:, {first}:{first + count * size}]" if is_merged else self.linear("h", self.width, count * size)
            )
            heads[part] = f"transpose(reshape({own}, {[users, tokens, count, size]}), axes=[0, 2, 1, 3])"
            if rotates and part != "v":
                heads[part] = f"rotary({heads[part]}, cos({(angles := self.param(tokens, size))}), sin({angles}))"
            first += count * size
        q, k, v = heads.values()
        if tokens == 1 or rng.random() < 0.2:
            slots, start = rng.choice([320, 384, 512]), "position" if tokens == 1 else rng.choice([0, 32])
            (k, into_k), (v, into_v) = (self.cached(each, [users, shared, slots, size], start) for each in (k, v))
            lines, mixed = [*lines, into_k, into_v], f"attention({q}, {k}, {v}, causal=true, offset={start})"
        elif group == 1 and rng.random() < 0.5:
            mixed = f"softmax({q} @ transpose({k}, axes=[0, 1, 3, 2]) * {size**-0.5}) @ {v}"
        else:
            masks = [
                f", mask={self.param(users, 1, 1, tokens)}",
                f", mask=({self.param(tokens, tokens)} > 0) | (arange({tokens}) == 0)",
            ]
            mixed = f"attention({q}, {k}, {v}, causal={rng.choice(['true', 'false'])}{rng.choice(['', '', *masks])})"
        joined = f"reshape(transpose({mixed}, axes=[0, 2, 1, 3]), [{self.rows}, -1])"
        return [*lines, f"h = h + {self.linear(joined, shared * group * size, self.width)}"]

    def cached(self, new, shape, start):
        """How the cache is read, and the line that writes it."""
        name, layered = self.name("cache"), bool(self.layers)
        self.declared.append(f"state {name}: {self.dtype}{[self.layers] * layered + shape}")
        return name + "[layer]" * layered, f"{name} = update({name}, {new}, at=[{'layer, ' * layered}0, 0, {start}])"

    def text(self):
        rng, head = self.rng, ["input position: i32", f"input h: {self.dtype}[{self.rows}, {self.width}]"]
        if rng.random() < 0.3:
            head[1:] = [f"input ids: i32[{self.rows}]", f"param table: {self.dtype}[50, {self.width}]"]
            head.append("h = gather(table, ids) * 8")
        parts = rng.choices([self.mlp, self.norm, self.functions, self.attention], k=rng.randint(1, 3))
        body = [line for part in parts for line in part()]
        body = [f"repeat layer in {self.layers} {{", *body, "}"] if self.layers else body
        return "\n".join([*self.declared, *head, *body, "output h"])


def case(seed):
    rng, chip = random.Random(seed), ("wormhole", "blackhole")[seed % 2]
    if seed % 3:
        text = Layers(rng).text()
    else:  # without f16, whose rounding would decide comparisons otherwise than the script's bf16
        text = re.sub(r"\bf16\b", "bf16", random_model(rng, f8=False, lengths=rng.choice([LENGTHS, PAGED_LENGTHS])))
    machine = tw.load_machine(chip, rng.choice([None, None, "8x8", f"{rng.randint(1, 8)}x{rng.randint(1, 8)}"]))
    pins = {"kernels": rng.choice(["stock", "library", "library"])}
    return rng, text, machine, pins | rng.choice([{}] * 4 + [{"memory": own} for own in ("sram", "sram-interleaved")])


def try_seed(seed):
    """Raises if anything is wrong. Gives the reason for a refusal, or else None."""
    rng, text, machine, pins = case(seed)
    graph = tw.parse(text)
    try:
        is_pinned = rng.random() < 0.4
        program = (
            randomly_pinned(rng, graph, machine, pins)[0] if is_pinned else tw.compile(graph, machine, pins, effort=0)
        )
        script = tw.export(program)
    except tw.Error as refusal:
        assert re.search("ttnn|not fit|the export", f"{refusal.message} {refusal.help}"), refusal
        return refusal.message
    assert max(found := errors(graph, script.text)) <= TOLERANCE, found
    return None


if __name__ == "__main__":
    endings = defaultdict(list)
    for seed in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
        try:
            refusal = try_seed(seed)
            endings[re.sub(r" of `.*?`|\n.*|\b\d[\d,]*", "", refusal) if refusal else "legal, and right"].append(seed)
        except Exception:
            endings["went wrong"].append(seed)
            print(f"seed {seed}:\n{traceback.format_exc(limit=-2)}", flush=True)
    for ending, seeds in sorted(endings.items(), key=lambda each: -len(each[1])):
        print(f"{len(seeds):4} {ending}, such as {seeds[:3]}")
    sys.exit("went wrong" in endings)
