"""Small models, with pins, that between them need every call and config that an export can write."""

LINEAR = """
input x: bf16[{}, 256]
param w: bfp8[256, 384]
param b: bf16[384]
c = x @ w
y = gelu(c + b)
z = y * y
output z
"""
FUSED = {"c.fusion": "add+gelu"}
KEPT = {**FUSED, "y.memory": "sram", "x.memory": "sram"}
ATTENTION = "input q: bf16[2, 4, {0}, 32]\ninput k: bf16[2, 2, {1}, 32]\ninput v: bf16[2, 2, {1}, 32]\n{2}\noutput y"
CACHE = """
input at: i32
input new: bf16[{count}, 2, 32]
input q: bf16[4, {count}, 32]
state cache: bf16[3, 128, 2, 32]
cache = update(cache, new, at=[1, {start}])
seen = transpose(cache[1], axes=[1, 0, 2])
y = attention(q, seen, seen, causal=true, offset={start})
output y
"""
X = "input x: bf16[40, 64]\ninput u: bf16[40, 64]\nparam r: bf16[64]\n{}\noutput y"
FUNCTIONS = ("relu", "abs", "floor", "silu", "sin", "cos", "exp", "tanh", "erf", "sigmoid", "softplus")

CASES = {
    "2D product": (LINEAR.format(96), {**KEPT, "c.method": "multicast-2d", "c.grid": "3x4", "c.block": "64"}),
    "2D product on a turned grid": (
        LINEAR.format(96).replace("384", "288").replace("256", "288"),
        {**KEPT, "c.grid": "3x9", "c.block": "32"},
    ),
    "2D product on one column": (LINEAR.format(96), {**KEPT, "c.method": "multicast-2d", "c.grid": "3x1"}),
    "1D product by width": (LINEAR.format(64), {**KEPT, "c.method": "multicast-1d", "c.grid": "1x12"}),
    "1D product by height": (LINEAR.format(320), {**KEPT, "c.method": "multicast-1d", "c.grid": "10x1"}),
    "DRAM-sharded product": (LINEAR.format(8), {**FUSED, "c.method": "dram-sharded"}),
    "product of two batches": (
        "input a: bf16[3, 2, 64, 40]\ninput b: bf16[3, 1, 40, 96]\nc = a @ b\noutput c",
        {"c.method": "blocked"},
    ),
    "block floats stored transposed": (
        "input x: bf16[40, 96]\nparam w: bfp4[64, 96]\ny = x @ transpose(w)\noutput y",
        {},
    ),
    "single functions": (
        X.format("y = " + " + ".join(f"{name}(x)" for name in FUNCTIONS) + " + log(abs(u) + 1) * sqrt(abs(x)) * -u"),
        {"fusion": "off"},
    ),
    "a chain of functions": (
        X.format("y = cast(rsqrt(clip(2 / (3 - sigmoid(x * x)) ** 1.5, 0.1, 5) + 2), f32)"),
        {"fusion": "force"},
    ),
    "functions around a join": (X.format("y = cast(maximum(silu(x) * u, 0.25), bfp8)"), {"fusion": "force"}),
    "numbers on either side": (
        X.format(
            "y = 2 ** x + abs(u) ** 1.5 + minimum(1, x) + (2 - u) + u / 3 + cast(0.5 < x, bf16) + u % 2 + x // 0.5"
        ),
        {"fusion": "off"},
    ),
    "truths and choices": (
        X.format("y = where((x > u) & ~(x == r) | cast(floor(u), bool), clip(x, r, abs(r)), 3) * cast(x <= 1, bf16)"),
        {},
    ),
    "integers": ("input i: i32[5, 7]\ny = cast(abs(i * i - 3 * i) % 5, f32) + cast(i != 2, f32)\noutput y", {}),
    "sharded norm": (X.format("y = layernorm(x, r, r)"), {"y.owners": "2x2"}),
    "sums and softmax": (X.format("y = softmax(x, axis=0) * sum(u, axis=1, keepdims=true) + max(x, axis=0)"), {}),
    "views and joins": (
        X.format("y = concat([transpose(x)[::2, 3:], reshape(u * 2, [64, 40])[:, 3:], broadcast(x[0, :37], [2, 37])])"),
        {},
    ),
    "rotations": (X.format("y = rotary(x, u, -u) + rotary(x, r, r) + rotary(u, x, r)"), {}),
    "a rotation of odd halves": ("input x: bf16[3, 5, 24]\nparam t: bf16[5, 24]\ny = rotary(x, t, t)\noutput y", {}),
    "embeddings": ("input i: i32[2, 5]\nparam t: bf16[9, 40]\ny = gather(t, i) + gather(t, i - 9)\noutput y", {}),
    "causal attention": (ATTENTION.format(72, 72, "y = attention(q, k, v, causal=true)"), {}),
    "attention after a prefix": (ATTENTION.format(40, 72, "y = attention(q, k, v, causal=true)"), {}),
    "masked attention": (
        ATTENTION.format(40, 72, "input m: bf16[2, 1, 1, 72]\ny = attention(q, k, v, mask=m > -1)"),
        {},
    ),
    "one query": (ATTENTION.format(1, 72, "y = attention(q, k, v)"), {}),
    "a cache in decoding": (CACHE.format(count=1, start="at"), {}),
    "a cache in prefill": (CACHE.format(count=64, start=32), {}),
    "a loop that swaps": (X.format("y = x\nrepeat i in 3 {\nt = y\ny = u + r\nu = t\n}\ny = y - u * x"), {}),
    "nested loops over slices": (
        "input x: bf16[2, 8, 32]\nparam w: bf16[2, 3, 32]\ns = x * 2\ny = x[0]\n"
        "repeat i in 2 {\nrepeat j in 3 {\ny = y * w[i][j] + s[i] - x[i]\n}\n}\noutput y",
        {},
    ),
    "states that swap": (
        "input x: f32[4, 8]\nstate a: f32[4, 8]\nstate b: f32[4, 8]\ny = a\na = b + x\nb = y\noutput y",
        {},
    ),
}
