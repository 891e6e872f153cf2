"""From `.tw` text to a graph: the entry point, and the statements of the top level."""

import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise
from numbers import Integral
from typing import cast

from lark import Token

from tilewright.base.dtypes import MAX_SCALE, DType, TensorType
from tilewright.base.errors import Error, Span, suggest, together
from tilewright.base.formats import FORMATS, Kind
from tilewright.base.loading import Loading
from tilewright.frontend.graph.builder import Term, describe
from tilewright.frontend.graph.ir import Graph, Value
from tilewright.frontend.graph.limits import MAX_INTEGER
from tilewright.frontend.language.expressions import FAILED
from tilewright.frontend.language.habits import respelling
from tilewright.frontend.language.imports import Files
from tilewright.frontend.language.statements import StatementReader, ends_in_return
from tilewright.frontend.language.syntax import TYPES_HELP, Syntax, name_of, span_of, statements_in


def parse(
    text: str,
    name: str = "<string>",
    dims: Mapping[str, int] | None = None,
    imports: Mapping[str, str] | None = None,
    types: Mapping[str, str] | None = None,
) -> Graph:
    """The graph of a program. `dims` and `types` replace its `dim` and `type` statements, or a param's type.

    The files that it imports are read from the folder of `name`, unless `imports` has their texts.
    """
    return _ProgramReader(Files(text, name, imports), dims or {}, types or {}).read()


class _ProgramReader(StatementReader):
    def __init__(self, files: Files, overrides: Mapping[str, int], types: Mapping[str, str]) -> None:
        super().__init__(files.model)
        self._files = files
        self._overrides = overrides
        self._given_types = {name: str(text) for name, text in types.items()}
        self._types: dict[str, str] = {}
        self._dims: dict[str, int] = {}
        self._outputs: dict[str, Value] = {}
        self._places: dict[str, Span] = {}  # of the dims and consts
        self._states: dict[str, Value] = {}
        self._last_bound: dict[str, Token] = {}  # outside the defs

    def read(self) -> Graph:
        self._check_overrides()
        with suppress(Error):  # which ends the reading, and has been noted
            for file, statement in sorted(self._files.statements, key=lambda each: each[1].data != "define"):
                self.file = file
                self.execute(statement)
        if self.errors:
            raise together(list(self.errors.values()))
        self.file = self.model
        if not self._outputs and not self._states:
            last = self.model.statements[-1:]
            span = self.span(last[0]) if last else Span(self.model.source, 1, 1)
            raise Error("the program has no output", span, "end it with `output NAME`")
        names, next_values = self.builder.names, list(map(self._next_state, self._states))
        state = dict(zip(names.final(self._states.values()), names.final(next_values), strict=True))
        outputs = dict(zip(self._outputs, names.final(self._outputs.values()), strict=True))
        nodes = names.applied(self.builder.nodes)
        notices = tuple(dict.fromkeys(self.builder.notices))
        imports = self._files.imported
        loading = Loading({name: int(value) for name, value in self._overrides.items()}, types=self._given_types)
        return Graph(
            nodes,
            outputs,
            self.model.source,
            self._dims,
            imports=imports,
            notices=notices,
            state=state,
            loading=loading,
            types=self._types,
        )

    def bind(self, token: Token, term: Term) -> str:
        if len(self.scope.maps) == 1:
            self._last_bound[name_of(token)] = token
        return super().bind(token, term)

    def _next_state(self, name: str) -> Value:
        declared, token = self._states[name], self._last_bound[name]
        value = self.as_tensor(token, self.scope[name], like=declared)
        if value.type != declared.type:
            help = "the next run starts from its last binding, so `cast` or `reshape` that, or choose another name"
            raise Error(f"the state `{name}` is {declared.type}, but becomes {value.type}", self.span(token), help)
        return value

    def dispatch(self, statement: Syntax) -> None:
        """A declaration or an output may also stand under an `if` of the top level."""
        is_allowed = self.is_top_level if statement.data in ("declare", "output") else not self.is_nested
        match statement.data if is_allowed else None:
            case "define":
                self._define(statement)
            case "dim" | "const":
                for binding in statement.children[1:]:
                    with self.recovering(binding.children[:1]):
                        (self._dim if statement.data == "dim" else self._const)(*binding.children)
            case "type":
                for binding in statement.children[1:]:
                    with self.recovering(binding.children[:1]):
                        self._type(*binding.children)
            case "declare":
                self._declare(*statement.children)
            case "output":
                for token in statement.children[1].children:
                    with self.recovering(()):
                        self._output(token)
            case _:
                super().dispatch(statement)

    def _check_overrides(self) -> None:
        for kind, given in (("dim", self._overrides), ("type", self._given_types)):
            statements = [statement for _, statement in self._files.statements if statement.data == kind]
            declared = [name_of(binding.children[0]) for each in statements for binding in each.children[1:]]
            declared += self._params() * (kind == "type")
            for name in (name for name in given if name not in declared):
                help = suggest(str(name), declared, f"{kind}s")
                raise Error(f"{self.model.source.name} has no {kind} `{name}`", help=help)
        for name, value in self._overrides.items():
            if isinstance(value, bool) or not isinstance(value, Integral) or abs(int(value)) > MAX_INTEGER:
                raise Error(f"the dim `{name}` must be an integer of 64 bits", help=f"give one, as in {name}=8")

    def _params(self) -> list[str]:
        statements = (each for _, statement in self._files.statements for each in statements_in(statement))
        declarations = (statement for statement in statements if statement.data == "declare")
        return [name_of(each.children[1]) for each in declarations if each.children[0] == "param"]

    def _define(self, statement: Syntax) -> None:
        _, token, parameters, block = statement.children
        name = name_of(token)
        if name in self.defs:
            file, first = self.defs[name]
            place = span_of(file.source, first.children[1])
            raise Error(f"the def `{name}` is already defined, at {place}", self.span(token), "choose another name")
        if not ends_in_return(block):
            raise Error(f"`{name}` does not end with `return`", self.span(token), "add `return VALUE`")
        self.distinct([parameter.children[0] for parameter in parameters.children])
        for before, after in pairwise(parameter.children for parameter in parameters.children):
            if before[1] and not after[1]:
                message = f"`{name_of(after[0])}` has no default, but follows an argument that has one"
                raise Error(message, self.span(after[0]), "move it forward, or give it one")
        self.defs[name] = self.file, statement

    def _new_name(self, token: Token) -> str:
        name = name_of(token)
        if self.scope.get(name, FAILED) is not FAILED or self.builder.names.is_taken(name):
            place = f", at {self._places[name]}" if name in self._places else ""
            raise Error(f"`{name}` is already defined{place}", self.span(token), "choose another name")
        return name

    def _dim(self, token: Token, expression: Syntax) -> None:
        name = self._new_name(token)
        written = self.integer(expression, "a dim")
        self.builder.name_intermediates(name)
        self.scope[name] = self._dims[name] = int(self._overrides.get(name, written))
        self.fixed[name], self._places[name] = "a dim", self.span(token)

    def _type(self, token: Token, written: Syntax) -> None:
        name, dtype = self._new_name(token), self.dtype(written)
        if name in FORMATS:
            raise Error(f"`{name}` is a type already", self.span(token), "choose another name")
        self.scope[name] = dtype = _read_type(name, self._given_types[name]) if name in self._given_types else dtype
        self._types[name], self.fixed[name], self._places[name] = str(dtype), "a type", self.span(token)

    def _const(self, token: Token, expression: Syntax) -> None:
        name, term = self._new_name(token), self.evaluate(expression)
        if isinstance(term, bool) or not isinstance(term, int | float):
            help = "compute it from numbers, dims and other consts"
            raise Error(f"a const must be a number, not {describe(term)}", self.span(expression), help)
        self.builder.name_intermediates(name)
        self.scope[name] = float(term)
        self.fixed[name], self._places[name] = "a const", self.span(token)

    def _declare(self, keyword: Token, token: Token, dtype: Syntax, shape: Syntax | None, key: Token | None) -> None:
        name = self._new_name(token)
        lengths = tuple(self.integer(length, "a length") for length in shape.children[1:]) if shape else ()
        if key is not None:
            self._check_key(keyword, key, lengths)
        attrs = {"key": name if key is None else key[1:-1]} if keyword == "param" else {}
        with self.builder.at(self.span(token)):
            own = _read_type(name, self._given_types[name]) if name in self._given_types else self.dtype(dtype)
            value = self.builder.value(keyword.value, stated=TensorType(own, lengths), **attrs)
        self.builder.name_intermediates(self.bind(token, value))
        if keyword == "state":
            self._states[name] = value

    def _check_key(self, keyword: Token, key: Token, lengths: tuple[int, ...]) -> None:
        if keyword != "param":
            help = f"{'an input' if keyword == 'input' else 'a state'} is found by its name"
            raise Error("only a param has a `from` key", self.span(key), help)
        if key.count("{}") > min(len(lengths), 1):
            help = "use `{}` once, in the key of a param that has at least one axis"
            raise Error("`{}` stacks the first axis only", self.span(key), help)

    def _output(self, token: Token) -> None:
        name = name_of(token)
        if name in self._dims:
            raise Error(f"`{name}` is a dim", self.span(token), "assign it to another name first")
        if name in self._outputs:
            raise Error(f"`{name}` is already an output", self.span(token), "assign it to another name first")
        self._outputs[name] = self.as_tensor(token, self.look_up(token))


def _read_type(name: str, text: str) -> DType:
    found = re.fullmatch(r"(\w+)(?:<(-?[0-9]{1,3})>)?", text)
    if (
        not found
        or found[1] not in FORMATS
        or (found[2] and not FORMATS[found[1]].scaled)
        or abs(int(found[2] or 0)) > MAX_SCALE
    ):
        raise Error(f"the type `{name}` cannot be `{text}`", help=respelling(text) or TYPES_HELP)
    return DType(cast(Kind, found[1]), int(found[2] or 0))
