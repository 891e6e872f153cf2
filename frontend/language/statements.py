"""The statements that may stand anywhere: assignments, loops, and the calls that inline a def."""

import math
from collections import ChainMap, Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

from lark import Token

from tilewright.base.dtypes import I32, DType, TensorType
from tilewright.base.errors import MOST_ERRORS, Error, listing, suggest
from tilewright.frontend.graph.builder import Term, as_integer, describe
from tilewright.frontend.graph.ir import Body, Node, Value
from tilewright.frontend.graph.limits import MAX_DEPTH, MAX_PASSES, Fatal
from tilewright.frontend.language.expressions import FAILED, ExpressionReader, FollowsError
from tilewright.frontend.language.functions import FUNCTIONS, call_builtin, is_builtin, match_arguments, type_arguments
from tilewright.frontend.language.habits import own_function
from tilewright.frontend.language.imports import File, library_defs
from tilewright.frontend.language.syntax import LIBRARY, Syntax, bound_by, name_of
from tilewright.ops.plugins import plugin_names


class StatementReader(ExpressionReader):
    def __init__(self, model: File) -> None:
        super().__init__(model)
        self.model = model
        self.defs: dict[str, tuple[File, Syntax]] = {}
        self.fixed: dict[str, str] = {}  # names of the current scope that cannot be rebound, and what they are
        self._prefix = ""
        self._calls: Counter[str] = Counter()
        self._inlining: list[tuple[File, str]] = []
        self._least_steps: dict[str, int] = {}
        self.errors: dict[object, Error] = {}  # by place, so that a wrong def counts once for all its calls

    @contextmanager
    def recovering(self, names: Iterable[Token]) -> Iterator[None]:
        """Notes an error of what is to bind these names, and lets the reading go on."""
        builder, inlining = self.builder, len(self._inlining)
        before = self.scope, self.fixed, self._prefix, self.file, self.caller, builder.nodes
        try:
            yield
        except (Error, FollowsError) as error:
            if isinstance(error, Error):
                place = error.span and (error.span.source.name, error.span.line, error.span.column)
                self.errors.setdefault((place, error.message), error)
            if isinstance(error, Fatal) or len(self.errors) >= MOST_ERRORS:
                raise
            self.scope, self.fixed, self._prefix, self.file, self.caller, builder.nodes = before
            del self._inlining[inlining:]
            self.scope.update({name: FAILED for name in map(name_of, names) if name not in self.fixed})

    def execute(self, statement: Syntax) -> None:
        with self.recovering(bound_by(statement)):
            self.dispatch(statement)

    @property
    def is_top_level(self) -> bool:
        return not (self._inlining or self.builder.loop_counts)

    def dispatch(self, statement: Syntax) -> None:
        match statement.data:
            case "assign":
                self._assign(*statement.children)
            case "repeat":
                self._repeat(*statement.children)
            case "explicit_repeat":
                self._explicit_repeat(*statement.children)
            case "branch":
                self._branch(*statement.children)
            case "assertion":
                self._assert(*statement.children)
            case "returns":
                raise Error("`return` must be the last statement of a def", self.span(statement), "move it there")
            case _:
                also = "" if statement.data in ("declare", "output") else ", or under an `if`"
                message = f"`{statement.children[0]}` cannot be inside a def or a loop{also}"
                raise Error(message, self.span(statement), "move it to the top level")

    def _branch(self, keyword: Token, condition: Syntax, block: Syntax, otherwise: Syntax | None) -> None:
        with self.nested(keyword):
            taken = block if self._holds(keyword, condition) else otherwise
            for statement in _inside(taken):
                self.execute(statement)

    def _assert(self, keyword: Token, condition: Syntax, message: Token | None) -> None:
        if not self._holds(keyword, condition):
            names = map(name_of, condition.scan_values(lambda child: isinstance(child, Token)))
            known = {name: term for name in names if isinstance(term := self.scope.get(name), int | float | DType)}
            help = f"here {listing(f'{name} is {term}' for name, term in known.items())}" if known else None
            raise Fatal(message[1:-1] if message else "this assertion does not hold", self.span(keyword), help)

    def _holds(self, keyword: Token, condition: Syntax) -> bool:
        if not isinstance(term := self.evaluate(condition), int | float):
            message = f"`{keyword}` is decided as the model is compiled, and its condition is {describe(term)}"
            raise Error(message, self.span(condition), "compare dims, consts or types; use `where` for tensors")
        return bool(term)

    def distinct(self, tokens: Sequence[Token]) -> list[str]:
        names: dict[str, None] = {}
        for token in tokens:
            if name_of(token) in names:
                raise Error(f"`{name_of(token)}` is listed twice", self.span(token), "use each name once")
            names[name_of(token)] = None
        return list(names)

    def bind(self, token: Token, term: Term) -> str:
        name = name_of(token)
        if name in self.fixed:
            raise Error(f"cannot rebind `{name}`, {self.fixed[name]}", self.span(token), "choose another name")
        self.scope[name] = term
        return self.builder.names.bind(self._prefix + name, term)

    def as_tensor(self, token: Token, term: Term, like: Value | None = None) -> Value:
        """A variable's term where a tensor must be: a number becomes a constant named after it."""
        with self.builder.at(self.span(token)):
            value = self.builder.tensor(term, like.dtype if like else None)
        self.builder.name_intermediates(self._prefix + name_of(token))
        return value

    def _is_builtin(self, function: str) -> bool:
        """A def takes a built-in function's place only in the files that define or import it."""
        return function not in self.file.defs and is_builtin(function)

    def type_arguments(self, name: Token) -> Collection[int | str]:
        return type_arguments(name_of(name)) if self._is_builtin(name_of(name)) else ()

    def call(self, name: Token, positional: list[Term], named: dict[str, Term]) -> Term:
        function = name_of(name)
        with self.builder.at(self.span(name)):
            if self._is_builtin(function):
                return call_builtin(self.builder, function, positional, named)
            library = library_defs(self.file.library) if self.file.library else {}
            is_own = function in self.file.defs or function not in library
            if is_own and function in self.defs:
                self.check_steps(name, ahead=self._expansion(function))
                return self._inline(*self.defs[function], positional, named)
            if function in self.file.defs:
                raise FollowsError
            if self.file.library and function in library:
                return self._inline(self.file.library, library[function], positional, named)
            help = f'add `import "{LIBRARY}"`' if function in library_defs() else own_function(function)
            known = [*self.defs, *library, *sorted(FUNCTIONS), *plugin_names()]
            raise Error(f"unknown function `{function}`", help=help or suggest(function, known, "functions"))

    def _expansion(self, function: str, depth: int = 0) -> int:
        """A lower bound on the steps of a call, which refuses an exponential def before it is inlined."""
        if function not in self.defs or depth > MAX_DEPTH:
            return 0
        if function not in self._least_steps:
            self._least_steps[function] = 0  # ends a cycle, which inlining reports
            steps, (file, definition) = 0, self.defs[function]
            for tree in definition.iter_subtrees():
                steps += tree.data in ("call", "variable", "number", "chain")
                if (
                    tree.data == "call"
                    and isinstance(callee := tree.children[0], Token)
                    and name_of(callee) in file.defs
                ):
                    steps += self._expansion(name_of(callee), depth + 1)
            self._least_steps[function] = steps
        return self._least_steps[function]

    def _inline(self, file: File, definition: Syntax, positional: list[Term], named: dict[str, Term]) -> Term:
        _, token, parameters, block = definition.children
        function = name_of(token)
        if (file, function) in self._inlining:
            raise Error(f"`{function}` calls itself", help="a def cannot be recursive; use `repeat`")
        defaults = {name_of(each.children[0]): each.children[1] for each in parameters.children}
        required, optional = ([name for name in defaults if bool(defaults[name]) == has] for has in (False, True))
        arguments = match_arguments(function, required, optional, positional, named, all_by_position=True)
        path = self._prefix + function
        self._calls[path] += 1
        path += f"~{self._calls[path]}" if self._calls[path] > 1 else ""

        caller = self.scope, self.fixed, self._prefix, self.builder.unnamed, self.file, self.caller
        self.file, self.caller = file, None if file is self.model else self.caller or self.builder.span
        self.scope = ChainMap(arguments, self.scope.maps[-1])
        self.fixed, self._prefix, self.builder.unnamed = {}, f"{path}.", []
        self._inlining.append((file, function))
        for name in (name for name in optional if name not in arguments):
            arguments[name] = self.evaluate(defaults[name])
        results = self._run_to_return(block.children)
        self._inlining.pop()
        returned = self.builder.unnamed
        self.scope, self.fixed, self._prefix, self.builder.unnamed, self.file, self.caller = caller

        for entry in returned:
            entry.call_path = entry.call_path or path
        self.builder.unnamed += returned
        return results[0] if len(results) == 1 else tuple(results)

    def _run_to_return(self, statements: Sequence[Syntax]) -> list[Term]:
        for statement in statements[:-1]:
            self.execute(statement)
        if (last := statements[-1]).data == "returns":
            return self._results(last.children[1])
        keyword, condition, block, otherwise = last.children
        with self.nested(keyword):
            return self._run_to_return(_inside(block if self._holds(keyword, condition) else otherwise))

    def _results(self, expressions: Syntax) -> list[Term]:
        terms = [self.evaluate(expression) for expression in expressions.children]
        return list(terms[0]) if len(terms) == 1 and isinstance(terms[0], tuple) else terms

    def _assign(self, targets: Syntax, expressions: Syntax) -> None:
        terms = self._results(expressions)
        is_unpacked = len(targets.children) > 1 and len(terms) == 1
        self._bind_all(targets.children, terms[0] if is_unpacked and isinstance(terms[0], list) else terms)

    def _bind_all(self, targets: Sequence[Token], terms: Sequence[Term]) -> None:
        self._check_count(targets, terms)
        names = [self.bind(target, term) for target, term in zip(targets, terms, strict=True)]
        self.builder.name_intermediates(names[0])

    def _check_count(self, targets: Sequence[Token], terms: Sequence[Term]) -> None:
        if len(self.distinct(targets)) != len(terms):
            message = f"the names on the left number {len(targets)}, but the results number {len(terms)}"
            raise Error(message, self.span(targets[0]), "write one name for each result")

    def _repeat(self, keyword: Token, index: Token, count: Syntax, block: Syntax) -> None:
        passes = self._passes(self.evaluate(count), count)
        rebound: dict[str, Token] = {}
        for token in bound_by(block):
            if self.scope.get(name_of(token), FAILED) is not FAILED:
                rebound.setdefault(name_of(token), token)
        targets = list(rebound.values())
        initial = [self.as_tensor(token, self.scope[name]) for name, token in rebound.items()]
        self._loop(keyword, index, passes, targets, initial, block.children, targets, explicit=False)

    def _explicit_repeat(
        self, targets: Syntax, keyword: Token, index: Token, count: Token, bindings: Syntax, block: Syntax
    ) -> None:
        passes = self._passes(self.number(count), count)
        carried = [binding.children[0] for binding in bindings.children]
        initial = [self.as_tensor(b.children[0], self.evaluate(b.children[1])) for b in bindings.children]
        if not ends_in_return(block):
            help = "return the next value of each name in the parentheses"
            raise Error("a loop that is assigned must end with `return`", self.span(keyword), help)
        self._loop(keyword, index, passes, carried, initial, block.children, targets.children, explicit=True)

    def _passes(self, count: Term, place: Syntax | Token) -> int:
        passes = as_integer(count, "the count of a loop", self.span(place))
        if passes < 0:
            raise Error(f"a loop cannot run {passes} times", self.span(place), "use a count of 0 or more")
        if passes * math.prod(max(outer, 1) for outer in self.builder.loop_counts.values()) > MAX_PASSES:
            message = f"this loop's body would run more than {MAX_PASSES:,} times"
            raise Error(message, self.span(place), "lower the count")
        return passes

    def _loop(
        self,
        keyword: Token,
        index_name: Token,
        passes: int,
        carried_names: Sequence[Token],
        initial: Sequence[Value],
        statements: Sequence[Syntax],
        result_names: Sequence[Token],
        explicit: bool,
    ) -> None:
        builder, variables = self.builder, self.scope.maps[0]
        outer_variables, outer_nodes, builder.nodes = dict(variables), builder.nodes, []
        index = Value("", TensorType(I32, ()))
        builder.name_intermediates(self.bind(index_name, index))
        builder.loop_counts[index], self.fixed[name_of(index_name)] = passes, "the index of a loop"
        carried, fixed = tuple(Value("", value.type) for value in initial), self.fixed
        try:
            for token, value in zip(carried_names, carried, strict=True):
                self.bind(token, value)
            with self.nested(keyword):
                if explicit:
                    last = self._run_to_return(statements)
                else:
                    for statement in statements:
                        self.execute(statement)
                    last = [self.look_up(token) for token in carried_names]
            self._check_count(carried_names, last)
            yields = tuple(map(self._next_value, carried_names, carried, last))
            body = Body(passes, index, carried, tuple(builder.nodes), yields)
        finally:
            del builder.loop_counts[index], fixed[name_of(index_name)]
            self.loop_locals.update(variables.keys() - outer_variables.keys())
            failed = {name: term for name, term in variables.items() if term is FAILED}
            variables.clear()
            variables.update(outer_variables | failed)
            builder.nodes = outer_nodes
        if carried:  # otherwise nothing can observe the loop
            results = tuple(Value("", value.type) for value in initial)
            builder.append(Node("repeat", tuple(initial), results, {}, self.span(keyword), body))
            self._bind_all(result_names, results)

    def _next_value(self, token: Token, carried: Value, term: Term) -> Value:
        value = self.as_tensor(token, term, like=carried)
        if value.type != carried.type:
            message = f"`{name_of(token)}` enters the loop as {carried.type}, but becomes {value.type}"
            help = "a carried value keeps its type; `cast` or `broadcast` it before the loop"
            raise Error(message, self.span(token), help)
        return value


def _inside(part: Syntax | None) -> list[Syntax]:
    """The statements of a block, or of what follows an `else`."""
    return [] if part is None else part.children if part.data == "block" else [part]


def ends_in_return(block: Syntax) -> bool:
    """Or in an `if`, every branch of which does."""
    pending: list[Syntax | None] = [block]
    while pending:
        statements = _inside(pending.pop())
        if not statements or statements[-1].data not in ("returns", "branch"):
            return False
        pending += statements[-1].children[2:]
    return True
