"""Random small models, machines and pins, for the property tests and the long differential run."""

import random

import tilewright as tw

LENGTHS = (1, 1, 2, 3, 4, 5, 7, 8, 13, 16, 17, 24, 33, 40)
PAGED_LENGTHS = (1, 2, 3, 4, 32, 33, 64, 70, 31, 96, 100, 128, 160, 256)  # around whole pages of 32 x 32
UNARY = ("relu", "gelu", "silu", "sigmoid", "tanh", "erf", "sin", "cos", "softplus", "floor", "abs", "-")


class Writer:
    def __init__(self, rng, f8, lengths=LENGTHS):
        self.rng, self.f8, self.lengths = rng, f8, lengths
        self.most_elements = 20_000 if lengths == LENGTHS else 100_000
        self.declarations, self.lines, self.types = [], [], {}

    def shape(self, rank):
        return [self.rng.choice(self.lengths[: 8 if rank > 2 else None]) for _ in range(rank)]

    def declare(self, dtype, shape, role=None):
        name = f"d{len(self.declarations)}"
        self.declarations.append(f"{role or self.rng.choice(['input', 'param'])} {name}: {dtype}{list(shape)}")
        return name

    def like(self, dtype, shape):
        """An operand that broadcasts to `shape`: an earlier value if there is one, now and then."""
        earlier = [name for name, known in self.types.items() if known == (dtype, list(shape))]
        if earlier and self.rng.random() < 0.4:
            return self.rng.choice(earlier)
        kept = [length if self.rng.random() < 0.7 else 1 for length in shape]
        return self.declare(dtype, kept[self.rng.choice([0, 0, min(1, len(shape))]) :])

    def text(self, outputs, more=()):
        return "\n".join([*self.declarations, *self.lines, *more, f"output {', '.join(outputs)}"])

    def add(self, expression, results=1):
        names = [f"v{len(self.types) + index}" for index in range(results)]
        lines = (
            [f"{', '.join(names)} = {expression}"] if "{}" not in expression else [expression.replace("{}", names[0])]
        )
        try:
            graph = tw.parse(self.text(names, lines))
        except tw.Error:
            return
        if all(value.type.elements < self.most_elements for value in graph.outputs.values()):
            self.lines += lines
            self.types |= {name: (str(value.dtype), list(value.shape)) for name, value in graph.outputs.items()}

    def grow(self):
        x = self.rng.choice(list(self.types)[-2:] if self.rng.random() < 0.8 else list(self.types))
        kinds = [self.elementwise] * 4 + [self.rearrangement] * 3 + [self.product] * 3 + [self.reduction] * 2
        kinds += [self.layer] * 8 * (self.lengths == PAGED_LENGTHS)
        self.rng.choice([*kinds, self.selection, self.loop, self.irregular, self.irregular, self.factorization])(
            x, *self.types[x]
        )

    def elementwise(self, x, dtype, shape):
        rng = self.rng
        kind = rng.randrange(9)
        if kind == 0:
            self.add(f"{rng.choice(UNARY)}({x})")
        elif kind == 1:
            self.add(f"cast({x}, {rng.choice(['f16', 'bf16', 'f32', 'i32', 'f8<-2>' if self.f8 else 'f16'])})")
        elif kind == 2:
            self.add(f"where({x} > {self.like(dtype, shape)}, {x}, {rng.choice(['2', self.like(dtype, shape)])})")
        elif kind == 3:
            self.add(f"gelu({x} + {self.declare(dtype, shape[-1:])})")
        elif kind == 4:
            exponent = rng.choice(["2", "3", "0.5", "-1", "5", self.like(dtype, shape)])
            self.add(f"{rng.choice([x, f'abs({x})'])} ** {exponent}")
        elif kind == 5:
            made = [f"cast(arange({shape[-1] if shape else 1}), {dtype})", f"zeros({shape}, {dtype})"]
            self.add(
                rng.choice(
                    [
                        f"clip({x}, {rng.choice(['-1', self.like(dtype, shape)])}, {rng.choice(made)})",
                        f"tril({x}, k={rng.randint(-2, 2)})",
                    ]
                )
            )
        else:
            operands = [x, rng.choice(["3", self.like(dtype, shape), self.like(dtype, shape)])]
            rng.shuffle(operands)
            self.add(f" {rng.choice('+-*')} ".join(operands))

    def rearrangement(self, x, dtype, shape):
        rng, rank = self.rng, len(shape)
        kind = rng.randrange(5)
        if kind == 0:
            self.add(f"transpose({x}, axes={rng.sample(range(rank), rank)})")
        elif kind == 1:
            self.add(
                f"reshape({x}, {rng.choice([[-1], [-1, *shape[:1]], [2, -1], [-1, 1], [*shape[::-1]], [-1, 2, 2]])})"
            )
        elif kind == 2:
            cuts = [rng.choice([":", ":", "1:", ":-1", "::2", "::-1", "0", "1::3", "-2::-2"]) for _ in shape]
            if rank and shape[-1] and rng.random() < 0.3:
                position = self.declare("i32", [])
                cuts[-1] = rng.choice([position, f"{position} : {position} + {rng.randint(1, shape[-1])}"])
            cuts.insert(rng.randint(0, rank), rng.choice(["...", "None"]))
            self.add(f"{x}[{', '.join(cuts)}]")
        elif kind == 3 and rank:
            axis = rng.randrange(rank)
            other = self.declare(dtype, [*shape[:axis], rng.choice(self.lengths), *shape[axis + 1 :]])
            self.add(f"concat([{', '.join(rng.sample([x, other, x], rng.choice([2, 3])))}], axis={axis})")
        else:
            self.add(f"broadcast({x}, {[rng.choice([1, 3]), *(n if n > 1 else 2 for n in shape)]})")

    def product(self, x, dtype, shape):
        rng = self.rng
        if not shape:
            return
        if self.f8 and dtype == "f16" and rng.random() < 0.3:
            x, dtype = f"cast({x}, f8<-2>)", "f8<-4>"
        batch = rng.choice([[], shape[:-2]])
        if rng.random() < 0.15:
            a, b, c = (
                self.declare(dtype, [shape[-1], columns], "param") for columns in self.shape(1) * 2 + self.shape(1)
            )
            self.add(f"concat([relu({x} @ {a}) * ({x} @ {b}), {x} @ {c}], axis=-1)")
        elif rng.random() < 0.6 or len(shape) < 2:
            self.add(f"{x} @ {self.declare(dtype, [*batch, shape[-1], *self.shape(1)])}")
        elif rng.random() < 0.5:
            self.add(f"{self.declare(dtype, [*batch, *self.shape(1), shape[-2]])} @ {x}")
        else:
            self.add(f"{x} @ transpose({x}, axes={[*range(len(shape) - 2), -1, -2]})")

    def layer(self, x, dtype, shape):
        """What a card's library has programs for."""
        rng, (*rows, width) = self.rng, shape or [1]
        row, [columns], packed = self.declare(dtype, [width], "param"), self.shape(1), rng.choice(["bfp8", "bfp4"])
        kind = rng.randrange(7)
        if kind == 0:
            weights, bias = self.declare(rng.choice([dtype, packed]), [width, columns], "param"), [columns]
            self.add(f"{rng.choice(['relu', 'silu', ''])}({x} @ {weights} + {self.declare(dtype, bias)})")
        elif kind == 1:
            self.add(rng.choice([f"rmsnorm({x}, {row})", f'gelu({x}, approximate="table")', f"softmax({x})"]))
        elif kind == 2:
            self.add(f"rotary({x}, {row}, {self.declare(dtype, shape[-2:])})")
        elif kind == 3:
            self.add(f"cast(cast({x} * 2, {packed}), {dtype})")
        elif kind == 4 and rows:
            self.add(f"transpose(reshape({x}, [-1, {rng.choice([2, 4])}, {rng.choice([16, 32])}]), axes=[1, 0, 2])")
        elif kind == 5 and rows:
            whole = self.declare(dtype, [*rows[:-1], rows[-1] + columns, width])
            start = rng.randint(0, columns)
            if rows[1:] and start % 2:
                self.add(f"update_each({whole}, {x}, at=[{'0, ' * len(rows[1:])}arange({rows[0]}) % 2 * {start}])")
            else:
                self.add(f"update({whole}, {x}, at={[0] * len(rows[1:]) + [start]})")
        elif rows:
            keys = rng.choice([x, self.declare(dtype, [*rows[:-1], columns, width])])
            sight = rng.choice(["causal=true", "causal=false"])
            sight += {1: ", softcap=3", 2: ", window=20" * ("true" in sight)}.get(rows[-1] % 3, "")
            self.add(f"attention({x}, {keys}, {keys}, {sight})")

    def reduction(self, x, dtype, shape):
        rng = self.rng
        axes = rng.sample(range(len(shape)), rng.randint(0, len(shape))) or [0]
        op = rng.choice(["sum", "mean", "max", "min", "softmax", "cumsum", "layernorm"])
        if op in ("softmax", "cumsum"):
            self.add(f"{op}({x}, axis={axes[0]})")
        elif op == "layernorm":
            self.add(f"layernorm({x}, {self.declare(dtype, shape[-1:])}, {self.declare(dtype, shape[-1:])})")
        else:
            self.add(f"{op}({x}, axis={axes}, keepdims={rng.choice(['true', 'false'])})")

    def selection(self, x, dtype, shape):
        rng = self.rng
        if not shape:
            return
        axis, kind = rng.randrange(len(shape)), rng.randrange(4)
        if kind == 0:
            self.add(f"{rng.choice(['argmin', 'argmax'])}({x}, axis={axis})")
        elif kind == 1:
            queries = self.declare(dtype, self.shape(rng.randrange(2)) + shape[-1:])
            self.add(f"sqdist({x}, {queries}, expand={rng.choice(['true', 'false'])})")
        else:
            k, largest = rng.randint(0, shape[axis]), rng.choice(["true", "false"])
            self.add(f"topk({x}, k={k}, axis={axis}, largest={largest})", results=2)

    def irregular(self, x, dtype, shape):
        rng = self.rng
        if not shape:
            return
        count, rest = rng.choice((0, *LENGTHS)), shape[1:]
        kind = rng.randrange(6)
        if kind < 2 and not shape[0]:
            return  # no index is valid
        if kind == 0:
            self.add(f"gather({x}, {self.declare('i32', self.shape(rng.randrange(3)))})")
        elif kind == 1:
            operands = f"{x}, {self.declare('i32', [count])}, {self.declare(dtype, [count, *rest])}"
            self.add(f'scatter({operands}, reduce="{rng.choice(["none", "add", "max"])}")')
        elif kind == 2:
            weights = rng.choice(["", f", weights={self.declare(dtype, shape[:1])}"])
            self.add(f"reduce_by_key({x}, {self.declare('i32', shape[:1])}, num_keys={count + 1}{weights})")
        elif kind == 3:
            op = ("sum", "mean", "softmax")[len(self.types) % 3]
            self.add(f"segment_{op}({x}, {self.declare('i32', [count + 1])})")
        elif kind == 4 and shape[0]:
            rowptr, columns = self.declare("i32", [rng.choice(LENGTHS) + 1]), self.declare("i32", [count])
            self.add(f"csr_matvec({rowptr}, {columns}, {self.declare(dtype, [count])}, {x})")
        else:
            routes = [shape[0], rng.randint(1, 3)]
            sizes = f"num_experts={rng.randint(1, 5)}, capacity={count}"
            before = len(self.types)
            self.add(f"dispatch({x}, {self.declare('i32', routes)}, {sizes})", results=2)
            if len(self.types) > before:
                self.add(f"combine(v{before}, v{before + 1}, {self.declare(dtype, routes)})")

    def factorization(self, x, dtype, shape):
        matrix = self.declare("f32", self.shape(2))
        if self.rng.random() < 0.3:
            self.add(f"lu({matrix}, pivot=false)")
            return
        matrix = f"cast({x}, f32)" if len(shape) == 2 else matrix
        expression, results = self.rng.choice([("lu({})", 2), ("qr({})", 2), ('qr({}, mode="r")', 1)])
        self.add(expression.format(matrix), results)

    def window(self, x, dtype, shape):
        rng = self.rng
        if len(shape) < 3 or rng.random() < 0.3:
            x, shape = f"{x}[None, None]" if len(shape) == 1 else f"{x}[None]", [1] * (1 + (len(shape) == 1)) + shape
        if len(shape) < 3:
            return
        window, stride, dilation = ([rng.randint(1, most) for _ in shape[2:]] for most in (3, 3, 2))
        options = f"{stride=}, {dilation=}, padding={[[rng.randint(0, size) for _ in range(2)] for size in window]}"
        if rng.random() < 0.6:
            groups = rng.choice([1, 1, *(count for count in range(2, shape[1] + 1) if shape[1] % count == 0)])
            filters = self.declare(dtype, [groups * rng.choice([1, 2, 17]), shape[1] // groups, *window])
            self.add(f"relu(conv({x}, {filters}, {options}, {groups=}))")
        else:
            counted = f"avg_pool({x}, count_include_pad={rng.choice(['true', 'false'])}"
            self.add(f"{rng.choice([f'max_pool({x}', counted])}, {window=}, {options})")

    def loop(self, x, dtype, shape):
        count, rng = self.rng.randrange(4), self.rng
        steps = [f"{{}} + {self.declare(dtype, [count, *shape[-1:]])}[i]", f"{{}} * {x} + cast(i, {dtype})"]
        if shape:
            steps += [f"tanh({{}} @ {self.declare(dtype, [count, shape[-1], shape[-1]])}[i])", "{}[::-1]"]
            steps.append(f"reshape(transpose({{}}, axes={[*range(len(shape))][::-1]}), {shape})")
            pitch = rng.choice([1, shape[-1], shape[-1] + 1])
            wide = self.declare(dtype, [*shape[:-1], count * pitch + shape[-1]])
            steps.append(f"{{}} - {wide}[..., i * {pitch} : i * {pitch} + {shape[-1]}]")
        body = "".join(f"    {{}} = {step}\n" for step in rng.sample(steps, 2))
        self.add(f"{{}} = {x}\nrepeat i in {count} {{\n{body}}}")


def random_model(rng, f8=True, nodes=6, windows=False, lengths=LENGTHS):
    writer = Writer(rng, f8, lengths)
    dtype, shape = (
        rng.choice(["f16", "f16", "bf16", "bf16", "f32", "f32", "i32"]),
        writer.shape(rng.choice([1, 2, 2, 2, 3])),
    )
    writer.declarations.append(f"input x: {dtype}{shape}")
    writer.types["x"] = (dtype, shape)
    for _ in range(rng.randint(1, nodes + 2)):
        writer.grow()
    names = list(writer.types)
    outputs = [names[-1], *rng.sample(names, rng.randrange(2))]
    if windows:
        writer.window(names[-1], *writer.types[names[-1]])
        writer.grow()
        outputs[0] = list(writer.types)[-1]
    return writer.text(dict.fromkeys(outputs))


def random_machine(rng):
    if rng.random() < 0.5:
        return tw.load_machine("ipu21", tiles=rng.choice([1, 2, 3, 5, 7, 12, 16, 37]))
    return tw.load_machine("wse2", tiles=f"{rng.randint(1, 5)}x{rng.randint(1, 4)}")


def randomly_pinned(rng, graph, machine, given=None):
    """A program with some options taken that the search did not want, and the pins that force them."""
    pins = dict(given or {})
    program = tw.compile(graph, machine, pins, effort=0)
    for _ in range(rng.randrange(5)):
        # Another cut over the chips makes other ops, to which earlier pins may not apply.
        decisions = (d for d in program.decisions if not d.key.endswith(".chips"))
        if open_decisions := [d for d in decisions if len(d.options) > 1 and d.key not in pins]:
            decision = rng.choice(open_decisions)
            pins[decision.key] = rng.choice(decision.options).value
            program = tw.compile(graph, machine, pins, effort=0)
    return program, pins


def random_case(seed, windows=False):
    """With `windows`, the model goes on with a convolution or a pool."""
    rng = random.Random(seed)
    machine = random_machine(rng)
    return rng, random_model(rng, f8="f8" in machine.types, windows=windows), machine
