"""From an ONNX file to a graph, whose source is its own printed text."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from numbers import Integral

import numpy as np
from onnx import TensorProto, ValueInfoProto, defs

from tilewright.base.arrays import Array, Shape
from tilewright.base.collecting import without_collections
from tilewright.base.dtypes import TensorType
from tilewright.base.errors import Error, Source, listing, suggest
from tilewright.base.loading import Loading
from tilewright.frontend.graph.ir import Graph, Node, Original, Value
from tilewright.frontend.graph.naming import Names
from tilewright.frontend.language.parser import parse
from tilewright.frontend.language.printer import print_graph
from tilewright.frontend.onnx.as_written import AsWritten
from tilewright.frontend.onnx.constants import Constants
from tilewright.frontend.onnx.defaults import ModelDefaults
from tilewright.frontend.onnx.element_types import dtype_of
from tilewright.frontend.onnx.emitter import Emitter, needed
from tilewright.frontend.onnx.functions import own_functions
from tilewright.frontend.onnx.mixed_precision import with_narrow_products
from tilewright.frontend.onnx.modelfile import ModelFile
from tilewright.frontend.onnx.naming import folded_key, printable
from tilewright.frontend.onnx.patterns import recognise
from tilewright.frontend.onnx.scopes import Scope, standard_opset
from tilewright.frontend.onnx.site import unsupported
from tilewright.frontend.onnx.states import Window, last_binding, paired, resized
from tilewright.frontend.onnx.survey import survey
from tilewright.frontend.onnx.tensors import TensorTable
from tilewright.frontend.onnx.translator import Translator
from tilewright.frontend.onnx.unfilled import Hiding
from tilewright.frontend.onnx.weight_types import with_types

_FIRST_IR_WITH_DEFAULTS = 4  # before it, every initializer had to be listed as an input


@without_collections()
def import_model(
    file: ModelFile,
    dims: Mapping[str, int] | None = None,
    *,
    float16: bool = False,
    state: Mapping[str, str] | None = None,
    types: Mapping[str, str] | None = None,
) -> Graph:
    """`dims` binds the symbolic dimensions of the inputs. With `float16`, f32 products take f16 operands.

    `state` pairs inputs with the outputs that the next run gets in their place. `types` are those of some params,
    or as `W` of the products' weights.
    """
    dims, state, types = dict(dims or {}), dict(state or {}), {name: str(each) for name, each in (types or {}).items()}
    own_dims, own_state = (file.export.dims, file.export.state) if file.export else ({}, {})
    with file.reading():
        try:
            graph = _Import(file, {**own_dims, **dims}, {**own_state, **state}).graph()
        except Error as error:
            named = error.message if error.message.startswith(str(file.path)) else f"{file.path}: {error.message}"
            raise Error(named, help=error.help) from None
    graph = with_narrow_products(graph) if float16 else graph
    # Parsing the printed text gives every node a line, which errors and profiles point to.
    text = print_graph(with_types(graph, types) if types else graph)
    return replace(
        parse(text, str(file.path)),
        data=graph.data,
        original=graph.original,
        loading=Loading({name: int(value) for name, value in dims.items()}, bool(float16), state, types),
        reread=partial(import_model, file, float16=float16, state=state),
    )


def _symbols(declared: ValueInfoProto) -> list[int | str]:
    """The input's lengths. One that is neither given nor named is called after the input and the axis."""
    if not declared.type.HasField("tensor_type"):
        raise unsupported(f"the input `{declared.name}`, which is not a tensor,")
    if not declared.type.tensor_type.HasField("shape"):
        raise Error(f"the input `{declared.name}` has no shape", help="export it with one; lengths may be symbolic")
    return [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else dim.dim_param or f"{declared.name}.{axis}"
        for axis, dim in enumerate(declared.type.tensor_type.shape.dim)
    ]


def _bound_dims(inputs: Sequence[ValueInfoProto], given: Mapping[str, int]) -> dict[str, int]:
    symbols = list({s: None for declared in inputs for s in _symbols(declared) if isinstance(s, str)})
    for name, value in given.items():
        if name not in symbols:
            raise Error(f"there is no dim `{name}`", help=suggest(str(name), symbols, "dims"))
        if isinstance(value, bool) or not isinstance(value, Integral) or not 0 <= int(value) < 2**31:
            raise Error(f"the dim `{name}` cannot be {value!r}", help=f"give an integer from 0 up, as in {name}=8")
    if unbound := [name for name in symbols if name not in given]:
        options = " ".join(f"--dim {name}=N" for name in unbound)
        message = f"no value for the symbolic {'dims' if unbound[1:] else 'dim'} {listing(f'`{n}`' for n in unbound)}"
        raise Error(message, help=f"add {options}, or pass `dims` to `tw.load`")
    return {name: int(given[name]) for name in symbols}


class _Import:
    def __init__(self, file: ModelFile, dims: Mapping[str, int], state: Mapping[str, str]) -> None:
        self._file = file
        self._emit = Emitter(recognise)
        self._constants = Constants(file)
        self._tensors = TensorTable(self._constants, self._emit)
        model = file.model.graph
        initialized = {tensor.name for tensor in model.initializer}
        self._inputs = [declared for declared in model.input if declared.name not in initialized]
        self._scope = Scope(opset := standard_opset(file.model.opset_import))
        if opset > defs.onnx_opset_version():
            message = f"its opset {opset} is newer than {defs.onnx_opset_version()}, the last that `onnx` knows"
            raise Error(message, help="run: pip install --upgrade onnx")
        if model.sparse_initializer:
            raise unsupported("a sparse initializer")
        survey(model.node, opset, {declared.name for declared in self._inputs}, own_functions(file.model))
        self._dims = _bound_dims(self._inputs, dims)
        self._presents = paired(state, [one.name for one in self._inputs], [one.name for one in model.output])
        self._windows: dict[str, Window] = {}  # by the input's name in the model

    def graph(self) -> Graph:
        model, tensors, scope = self._file.model.graph, self._tensors, self._scope
        self._translate({declared.name: self._shape(declared) for declared in self._inputs})
        outputs = {}
        for declared in model.output:
            if declared.name not in scope or not scope[declared.name]:
                raise ValueError(f"nothing makes the output `{declared.name}`")
            self._emit.stem = printable(declared.name)
            dtype_of(tensors.code(scope[declared.name]))  # a type that is only emulated cannot leave the device
            outputs[declared.name] = tensors.value(scope[declared.name])
        state = dict(self._state(past, outputs[present]) for past, present in self._presents.items())
        outputs = {printable(name): value for name, value in outputs.items() if name not in self._presents.values()}
        nodes = needed(self._emit.nodes, [*outputs.values(), *state.values()])
        if self._windows:
            self._refuse_positions_by_length()
            hiding = Hiding(self._emit, nodes, {tensors.value(scope[name]): w for name, w in self._windows.items()})
            state |= hiding.counter
            nodes = needed(hiding.nodes, [*outputs.values(), *state.values()])
        return self._named(nodes, outputs, state)

    def _shape(self, declared: ValueInfoProto) -> Shape:
        return tuple(self._dims[length] if isinstance(length, str) else length for length in _symbols(declared))

    def _translate(self, shapes: Mapping[str, Shape]) -> None:
        model = self._file.model
        for declared in self._inputs:
            self._declare(declared, shapes[declared.name])
        listed = {entry.name for entry in model.graph.input if model.ir_version >= _FIRST_IR_WITH_DEFAULTS}
        for tensor in model.graph.initializer:
            self._constants.add_initializer(tensor, self._scope.define(tensor.name) in listed)
        Translator(self._emit, self._tensors).run(model.graph.node, self._scope)

    def _refuse_positions_by_length(self) -> None:
        """A window's length is the same in every run, so a model that reads it must not compute with it."""
        if not self._tensors.reads_shapes:
            return
        shapes = {declared.name: self._shape(declared) for declared in self._inputs}
        for longer in resized(shapes, self._windows, lambda window: window.slots + 1):
            other = _Import(self._file, self._dims, {})
            with suppress(Error):  # some other input must be longer too, or the model has one length only
                other._translate(longer)
                break
        else:
            return
        if name := self._tensors.first_unlike(other._tensors):
            message = f"`{name}` follows from the length of the cache, which in a state is always that of a full one"
            raise Error(message, help="export the model with an input for its positions; or run without --state")

    def _state(self, name: str, present: Value) -> tuple[Value, Value]:
        past, self._emit.stem = self._tensors.value(self._scope[name]), f"{printable(name)}.next"
        try:
            last, window = last_binding(self._emit, past, self._emit.uncleared.get(present, present))
        except Error as error:
            raise Error(f"state `{name}`: {error.message}", help=error.help) from None
        if window:
            self._windows[name] = window
        return past, last

    def _declare(self, declared: ValueInfoProto, shape: Shape) -> None:
        name, code = self._scope.define(declared.name), declared.type.tensor_type.elem_type
        self._emit.stem = printable(name)
        op = "state" if declared.name in self._presents else "input"
        try:
            self._tensors.values[name] = self._emit.value(op, stated=TensorType(dtype_of(code), shape))
        except Error as error:
            raise Error(f"input `{name}`: {error.message}", help=error.help) from None
        self._tensors.codes[name] = code
        self._tensors.varying.add(name)

    def _named(self, nodes: list[Node], outputs: dict[str, Value], state: dict[Value, Value]) -> Graph:
        emit, names = self._emit, Names()
        for node in nodes[: len(self._inputs)]:
            names.bind(emit.stems[node.result], node.result)
        for name, value in outputs.items():
            if not names.is_taken(name):
                names.bind(name, None if emit.maker[value].op == "param" else value)
        dims = {printable(n): length for n, length in self._dims.items() if not names.is_taken(printable(n))}
        for name in dims:
            names.reserve(name)
        # The last value that an ONNX node makes takes its name, and those before it are numbered.
        last = {emit.stems[node.result]: node.result for node in nodes}
        visible = {*last.values(), *self._tensors.values.values()}
        for value in (value for node in nodes for value in node.results if not names.is_named(value)):
            stem = emit.stems[value]
            if value in visible:
                names.bind(stem, value)
            else:
                names.number(value, f"{stem}.")
        declared = [node.result for node in nodes[: len(self._inputs)]]
        inputs = {one.name: value.name for one, value in zip(self._inputs, names.final(declared), strict=True)}
        counted = {inputs[name]: window for name, window in self._windows.items() if len(state) > len(self._presents)}
        defaults = self._give_keys(nodes, names, counted, inputs)
        nodes.sort(key=lambda node: not node.record.is_declared)
        results = dict(zip(outputs, names.final(outputs.values()), strict=True))
        state = dict(zip(names.final(state), names.final(state.values()), strict=True))
        graph = Graph(names.applied(nodes), results, Source(str(self._file.path), ""), dims, defaults, state=state)
        return replace(graph, original=self._original(graph, nodes, inputs))

    def _original(self, graph: Graph, unnamed: Sequence[Node], inputs: Mapping[str, str]) -> Original:
        tensors, stems = self._tensors, self._emit.stems
        names = {node.attrs["key"]: node.result.name for node in graph.declared("param")} | dict(inputs)
        int32, int64 = (
            {stems.get(value) for name, value in tensors.values.items() if tensors.code(name) == code}
            for code in (TensorProto.INT32, TensorProto.INT64)
        )
        int32 -= {stems[tensors.values[name]] for name in tensors.never_wrap}
        pairs = list(zip(unnamed, graph.nodes, strict=True))
        wrapping = frozenset(
            new.result.name for old, new in pairs if stems[old.result] in int32 and stems[old.result] not in int64
        )
        written = {value for name, value in tensors.values.items() if name not in tensors.inner}
        for node in reversed(unnamed):
            if node.record.rearranges and node.result in written:
                written.update(node.operands)
        rounded = frozenset(new.result.name for old, new in pairs if old.result in written)
        return Original(graph, wrapping, rounded, AsWritten(self._file, names, self._windows))

    def _give_keys(
        self, nodes: list[Node], names: Names, counted: Mapping[str, Window], inputs: Mapping[str, str]
    ) -> ModelDefaults:
        """Gives each computed param its key, and returns the values of all params, and of the inputs' examples."""
        examples = self._file.export.examples if self._file.export else {}
        readers: dict[str, Callable[[], Array]] = {
            inputs[one.name]: examples[one.name].copy
            for one in self._inputs
            if one.name in examples and examples[one.name].shape == self._shape(one)
        }
        derived, param_names = {}, {}
        for position, node in enumerate(nodes):
            if node.op != "param":
                continue
            name = names.final(node.results)[0].name
            key = node.attrs.get("key", folded_key(name, self._dims))
            nodes[position], param_names[key] = replace(node, attrs={"key": key}), name
            if node.result in self._emit.folded:
                readers[key] = partial(np.array, self._emit.folded[node.result])
            elif node.result in self._tensors.made_on_host:
                derived[key] = self._tensors.made_on_host[node.result]
                readers[key] = partial(self._constants.copy, derived[key])
            else:
                readers[key] = partial(self._file.read, self._constants.weights[key])
        return ModelDefaults(readers, self._constants, derived, param_names, counted)
