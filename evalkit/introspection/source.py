"""Static analysis of a function's source, and a normalized form of it that is equal on every Python version."""

import ast
import dis
import functools
import itertools
import linecache
import re
import textwrap
import warnings
from collections.abc import Container, Iterable, Iterator
from types import CodeType
from typing import Any

from evalkit.values import compute_digest

_IGNORED_FIELDS = {"annotation", "ctx", "decorator_list", "kind", "returns", "type_comment"}
_MUTATORS = {
    *("add", "append", "appendleft", "clear", "discard", "extend", "insert", "move_to_end", "pop", "popitem"),
    *("popleft", "remove", "setdefault", "update"),
}
_PROCESS_SPECIFIC_CALLS = {
    *("getpid", "gethostname", "mkdtemp", "monotonic", "now", "perf_counter", "time", "time_ns", "today"),
    *("token_hex", "token_urlsafe", "urandom", "utcnow", "uuid1", "uuid4", "uuid7"),
}
FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def normalize_source(code: CodeType) -> Any:
    """Return the syntax tree of a function as hashable data, or its bytecode if the source is missing or was edited."""
    node = find_definition(code)
    return (
        _normalize_bytecode(code)
        if node is None
        else [isinstance(node, ast.AsyncFunctionDef), _serialize_node([node.args, node.body])]
    )


def get_text(code: CodeType) -> str:
    """Return the source of a function as it is written, for display."""
    if (node := find_definition(code)) is None:
        return f"<source of {code.co_name} is unavailable; bytecode {compute_digest(_normalize_bytecode(code))}>"
    return str(vars(node)["text"])


def iterate_code_objects(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and the code objects of its nested functions, recursively."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from iterate_code_objects(constant)


def get_global_names(code: CodeType) -> list[str]:
    """Return the sorted names of the globals that a function reads."""
    return sorted(_get_operands(code, "LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"))


def get_used_names(code: CodeType) -> set[str]:
    """Return the global and attribute names that a function uses."""
    return {name for inner in iterate_code_objects(code) for name in inner.co_names}


def get_rebound_names(code: CodeType) -> set[str]:
    """Return the global and closure variables that a function assigns."""
    return {*_get_operands(code, "STORE_GLOBAL"), *(_get_operands(code, "STORE_DEREF") & set(code.co_freevars))}


def get_stored_attributes(code: CodeType) -> frozenset[str]:
    """Return the names of the attributes that a function assigns."""
    return _get_operands(code, "STORE_ATTR")


def find_mutated_names(code: CodeType) -> set[str]:
    """Return the names that a function rebinds or mutates, such as `cache` or `self.calls`."""
    return get_rebound_names(code) | set(map(_get_root_name, _find_mutated_expressions(find_definition(code))))


def find_written_keys(code: CodeType, name: str) -> set[Any] | None:
    """Return the literal keys under which a function mutates the dict `name`, or None if it may mutate any key."""
    keys: set[Any] = set()
    for target in _find_mutated_expressions(find_definition(code)):
        if _get_root_name(target) != name:
            continue
        node: Any = target
        while not isinstance(node, ast.Name) and not isinstance(node.value, ast.Name):
            node = node.value
        if not (isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant)):
            return None
        keys.add(node.slice.value)
    return keys


@functools.lru_cache(maxsize=4096)
def _find_mutated_expressions(definition: FunctionNode | None) -> list[ast.expr]:
    targets: list[ast.expr] = []
    for node in ast.walk(definition or ast.Pass()):
        if isinstance(node, ast.Subscript | ast.Attribute) and not isinstance(node.ctx, ast.Load):
            targets.append(node)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _MUTATORS:
            targets.append(node.func.value)
    return targets


def find_process_specific_targets(statements: Iterable[ast.AST], constant_names: Container[str]) -> set[str]:
    """Return the targets that `statements` set to a per-process value, such as a UUID or the current time.

    An expression that also has prose, or one of `constant_names`, may be a prompt and is not such a value.
    """
    targets = set()
    for statement in statements:
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            for target, value in _iterate_assignments(statement):
                nodes = list(ast.walk(value))
                called_names = {_get_called_name(node) for node in nodes if isinstance(node, ast.Call)}
                has_constant = any(
                    (isinstance(node, ast.Name) and node.id in constant_names)
                    or (isinstance(node, ast.Constant) and re.search(r"[^\W\d]{2}\W? ", str(node.value)))
                    for node in nodes
                )
                if called_names & _PROCESS_SPECIFIC_CALLS and not has_constant:
                    targets.add(_get_root_name(target))
    return targets


def _get_called_name(call: ast.Call) -> str:
    if isinstance(call.func, ast.Attribute):
        return call.func.attr
    return call.func.id if isinstance(call.func, ast.Name) else ""


def find_module_assignments(filename: str, name: str) -> list[ast.AST]:
    """Return the top-level statements of a file that assign the variable `name`."""
    return _index_assignments("".join(linecache.getlines(filename))).get(name, [])


@functools.lru_cache(maxsize=256)
def _index_assignments(source: str) -> dict[str, list[ast.AST]]:
    assignments: dict[str, list[ast.AST]] = {}
    for statement in _parse_module(source).body:
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            for target, _ in _iterate_assignments(statement):
                assignments.setdefault(_get_root_name(target), []).append(statement)
    return assignments


def classify_assigned_attributes(code: CodeType) -> tuple[set[str], set[str]]:
    """Return the attributes that a constructor derives from its arguments, and those that it sets by other calls."""
    if (definition := find_definition(code)) is None:
        return set(code.co_varnames) & _get_operands(code, "STORE_ATTR"), set()
    from_arguments = {node.arg for node in ast.walk(definition.args) if isinstance(node, ast.arg)}
    from_arguments -= set(code.co_varnames[:1])
    computed = set()
    statements = [node for node in ast.walk(definition) if isinstance(node, ast.Assign | ast.AnnAssign)]
    for statement in sorted(statements, key=lambda node: node.lineno):
        for target, value in _iterate_assignments(statement):
            value_nodes = [*ast.walk(value)]
            if any(
                _get_root_name(node) in from_arguments
                for node in value_nodes
                if isinstance(node, ast.Name | ast.Attribute)
            ):
                from_arguments.add(_get_root_name(target))
            elif any(isinstance(node, ast.Call) for node in value_nodes):
                computed.add(_get_root_name(target))
    return {name.partition(".")[2] for name in from_arguments}, {name.partition(".")[2] for name in computed}


def _iterate_assignments(statement: ast.Assign | ast.AnnAssign) -> Iterator[tuple[ast.expr, ast.expr]]:
    if statement.value is None:
        return
    for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
        if not isinstance(target, ast.Tuple):
            yield target, statement.value
        elif isinstance(statement.value, ast.Tuple):
            yield from zip(target.elts, statement.value.elts, strict=False)
        else:
            yield from ((element, statement.value) for element in target.elts)


def find_factory_parameters(code: CodeType) -> set[str]:
    """Return the closure variables of a function that are parameters of an enclosing function."""
    parameter_names: set[str] = set()
    definitions = _index_definitions("".join(linecache.getlines(code.co_filename)))
    for name in code.co_qualname.split(".")[:-1]:
        for _, outer in definitions.get(name, ()):
            parameter_names |= set(outer.co_varnames[: outer.co_argcount + outer.co_kwonlyargcount])
    return (parameter_names & set(code.co_freevars)) - find_mutated_names(code)


def _get_root_name(node: ast.expr) -> str:
    """Return the variable and first attribute of an expression: `self.cache` for `self.cache[key].hits`."""
    if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
        return f"{node.value.id}.{node.attr}"
    if isinstance(node, ast.Attribute | ast.Subscript):
        return _get_root_name(node.value)
    return node.id if isinstance(node, ast.Name) else ""


@functools.lru_cache(maxsize=1024)
def _get_operands(code: CodeType, *opnames: str) -> frozenset[str]:
    instructions = itertools.chain.from_iterable(map(dis.get_instructions, iterate_code_objects(code)))
    return frozenset(instruction.argval for instruction in instructions if instruction.opname in opnames)


def find_definition(code: CodeType) -> FunctionNode | None:
    """Return the syntax tree of a function, or None if no source file compiles to `code`."""
    return _find_definition(id(code), code)


@functools.lru_cache(maxsize=4096)
def _find_definition(code_id: int, code: CodeType) -> FunctionNode | None:
    """`code_id` is in the cache key because equal code objects can come from different sources."""
    linecache.checkcache(code.co_filename)
    candidates = _index_definitions("".join(linecache.getlines(code.co_filename))).get(code.co_name, [])
    bytecode = _normalize_bytecode(code)
    nearest_first = sorted(candidates, key=lambda pair: abs(pair[1].co_firstlineno - code.co_firstlineno))
    node = next((node for node, compiled in nearest_first if _normalize_bytecode(compiled) == bytecode), None)
    if node is not None:  # The text is cached on the node because the file may be edited later.
        lines = linecache.getlines(code.co_filename)[node.lineno - 1 : node.end_lineno]
        text = ast.unparse(node) if isinstance(node, ast.Lambda) else textwrap.dedent("".join(lines)).rstrip()
        vars(node)["text"] = text
    return node


@functools.lru_cache(maxsize=32)
def _parse_module(source: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


@functools.lru_cache(maxsize=256)
def _index_definitions(source: str) -> dict[str, list[tuple[FunctionNode, CodeType]]]:
    """Return the syntax tree and the code object of each function in `source`, by function name."""
    tree = _parse_module(source)
    try:
        with warnings.catch_warnings(action="ignore"):
            module = compile(tree, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except (SyntaxError, ValueError):
        return {}
    nodes: dict[tuple[str, int], list[FunctionNode]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            nodes.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            nodes.setdefault((node.name, min(child.lineno for child in (node, *node.decorator_list))), []).append(node)
    definitions: dict[str, list[tuple[FunctionNode, CodeType]]] = {}
    for code in iterate_code_objects(module):
        # Several lambdas may share a line. The code belongs to the innermost lambda that encloses an instruction of it.
        enclosing_nodes = [
            node for node in nodes.get((code.co_name, code.co_firstlineno), ()) if _is_enclosing_node(node, code)
        ]
        if enclosing_nodes:
            definitions.setdefault(code.co_name, []).append((enclosing_nodes[-1], code))
    return definitions


def _is_enclosing_node(node: FunctionNode, code: CodeType) -> bool:
    if not isinstance(node, ast.Lambda):
        return True
    start, end = (node.body.lineno, node.body.col_offset), (node.body.end_lineno, node.body.end_col_offset)
    spans = [((line, column), (last, stop)) for line, last, column, stop in code.co_positions() if stop]
    return any(start <= first and last <= end for first, last in spans)


def _serialize_node(node: Any) -> Any:
    if isinstance(node, list):
        return [_serialize_node(child) for child in node if not _is_constant_statement(child)]
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, ast.JoinedStr):  # Some Python versions pad an f-string with empty constants.
        return [
            "f",
            _serialize_node(
                [part for part in node.values if not (isinstance(part, ast.Constant) and part.value == "")]
            ),
        ]
    if isinstance(node, ast.AST):
        fields = {name: value for name, value in ast.iter_fields(node) if name not in _IGNORED_FIELDS}
        return [
            type(node).__name__,
            {name: _serialize_node(value) for name, value in fields.items() if value not in (None, [])},
        ]
    return node


def _is_constant_statement(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


@functools.lru_cache(maxsize=1024)
def _normalize_bytecode(code: CodeType) -> list[Any]:
    """Return the instructions of `code`, without the differences between compiling a notebook cell and a file."""
    instructions: list[Any] = []
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("PUSH_NULL", "EXTENDED_ARG", "NOP"):
            continue
        if isinstance(instruction.argval, CodeType):
            operand: Any = _normalize_bytecode(instruction.argval)
        elif isinstance(instruction.argval, frozenset):
            operand = sorted(map(repr, instruction.argval))
        else:
            operand = None if instruction.opcode in dis.hasjrel else repr(instruction.argval)
        instructions.append([instruction.opname.replace("LOAD_METHOD", "LOAD_ATTR"), operand])
    return instructions
