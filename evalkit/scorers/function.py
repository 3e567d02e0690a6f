"""Scorers that call a function for each case. The function's parameter names select its evidence."""

import functools
import hashlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, overload

import polars as pl

from evalkit.definitions.runs import ScorerSpec
from evalkit.errors import InvalidArgumentError, format_suggestion
from evalkit.introspection.code_hash import HASH_REVISION, CodeHash, hash_code, record_mutations
from evalkit.introspection.import_paths import get_callable_name, get_import_path
from evalkit.introspection.parameter_keys import find_parameter_keys
from evalkit.introspection.signatures import get_signature
from evalkit.scorers.base import Scorer, assign_version
from evalkit.scorers.evidence import resolve_columns
from evalkit.store.directory import Store
from evalkit.tracing.trace import Trace, read_spans
from evalkit.values import compute_digest, decode_column, from_json

FilePaths = Sequence[str | os.PathLike[str]] | str | os.PathLike[str]

EVIDENCE_COLUMNS = {
    "input": ("input", "inputType"),
    "output": ("output", "outputType"),
    "expected": ("expectedOutput", "expectedOutputType"),
    "metadata": ("metadata",),
    "trace": ("trace", "durationMs", "inputTokens", "outputTokens", "cost"),
}


class FunctionScorer(Scorer):
    """Calls a sync or async function for each output. `spec` must already have its version."""

    def __init__(self, function: Callable[..., Any], spec: ScorerSpec) -> None:
        self.function = function
        self.spec = spec
        self.parameters, is_positional = _inspect_parameters(function, spec.name)
        columns = tuple(column for name in self.parameters for column in EVIDENCE_COLUMNS[name])
        self.columns = resolve_columns(spec, columns)
        self.positional_function = (
            function if is_positional else functools.partial(_call_with_keywords, function, self.parameters)
        )
        """`function`, adapted to take its evidence positionally."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def build_arguments(self, batch: pl.DataFrame) -> list[list[Any]]:
        """Return a list of values for each parameter. They are new objects, so the function may mutate them."""
        batch = self.select_evidence(batch)
        return [decode_evidence(name, batch) for name in self.parameters]


class UserScorer(FunctionScorer):
    """A user's function. Its version is recomputed for each run, as the constants that it reads may have changed."""

    def __init__(self, function: Callable[..., Any], declared_spec: ScorerSpec, depends: Sequence[Path] = ()) -> None:
        self._declared_spec = declared_spec
        self._depends = depends
        self._code_hash: CodeHash | None = None
        self.__doc__ = function.__doc__
        super().__init__(function, assign_version(declared_spec, {}))

    @property
    def version(self) -> str | None:
        return self._copy_with_current_version().spec.version

    def pin_version(self, store: Store) -> Scorer:
        return self._copy_with_current_version()

    def _copy_with_current_version(self) -> Scorer:
        pinned = UserScorer(self.function, self._declared_spec, self._depends)
        parts = {}
        if self._declared_spec.version is None:
            pinned._code_hash = hash_code(self.function, is_app=False)
            parts = pinned._code_hash.parts | self._hash_files()
        keys = find_parameter_keys(self.function, "metadata") if "metadata" in self.parameters else ()
        pinned.spec = assign_version(
            self._declared_spec.replace(hash_revision=HASH_REVISION, metadata_keys=keys), parts
        )
        return pinned

    def finish_run(self) -> None:
        if self._code_hash is not None:
            record_mutations(self.function, self._code_hash, is_app=False)

    def __hash_inputs__(self) -> tuple[Any, dict[str, Any]]:
        inputs = {"version": self._declared_spec.version, "depends": self._hash_files()}
        return self.function, {name: value for name, value in inputs.items() if value}

    def _hash_files(self) -> dict[str, str]:
        hashes: dict[str, str] = {}
        for path in self._depends:  # Files in different directories may have the same name.
            hashes[path.name] = (
                compute_digest([hashes[path.name], _hash_file(path)]) if path.name in hashes else _hash_file(path)
            )
        return hashes


@overload
def scorer(
    function: Callable[..., Any],
    /,
    *,
    name: str | None = None,
    threshold: float | None = None,
    range: tuple[float, float] | None = (0, 1),
    higher_is_better: bool = True,
    field: str | None = None,
    expected: str | None = None,
    version: str | int | None = None,
    depends: FilePaths = (),
) -> UserScorer: ...
@overload
def scorer(
    *,
    name: str | None = None,
    threshold: float | None = None,
    range: tuple[float, float] | None = (0, 1),
    higher_is_better: bool = True,
    field: str | None = None,
    expected: str | None = None,
    version: str | int | None = None,
    depends: FilePaths = (),
) -> Callable[[Callable[..., Any]], UserScorer]: ...
def scorer(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    threshold: float | None = None,
    range: tuple[float, float] | None = (0, 1),
    higher_is_better: bool = True,
    field: str | None = None,
    expected: str | None = None,
    version: str | int | None = None,
    depends: FilePaths = (),
) -> UserScorer | Callable[[Callable[..., Any]], UserScorer]:
    """Set the options of a scorer function. The result can still be called like the function.

    The function may be sync or async. It receives the evidence that its parameters name: `input`, `output`,
    `expected`, `metadata` and `trace`. Any other parameter needs a default. It returns a bool, a number, a `Score`,
    `None` to skip the case, or a dict of those, which gives a score named `scorer.key` for each key.

    Args:
        function: The function. Omit it to get a decorator.
        name: The scorer's name, which must be unique in a run. `None` uses the function's name.
        threshold: The score at which a case passes. It overrides `Score.passed`. With `None`, a plain number neither
            passes nor fails.
        range: The lowest and highest score, or `None` for no bounds. A score outside it is a scorer error.
        higher_is_better: Whether a higher score is better. If it is not, `threshold` is the maximum that passes.
        field: A JMESPath that selects the part of a structured or JSON output to score. The function receives `None`
            if it is missing. A reference that is an object with this field is narrowed too. `None` selects the whole
            output.
        expected: A JMESPath to the reference that starts with `metadata`, `input` or `expected`, such as
            `"metadata.gold"`. `None` uses the case's own reference.
        version: A version that replaces the code hash, and that you must change yourself. `None` hashes the function's
            source and the code and constants that it reaches.
        depends: Files whose content is added to the code hash.

    Returns:
        The scorer, or a decorator that creates it if `function` is omitted.

    Raises:
        InvalidArgumentError: `function` is not callable or has an unknown required parameter, `threshold` is outside
            `range`, a path is not valid JMESPath, or `expected` is set for a function without that parameter.

    Example:
        >>> @ek.scorer(range=(1, 10), threshold=7)
        ... def clarity(output: str) -> float: ...
    """

    def decorate(function: Callable[..., Any]) -> UserScorer:
        if not callable(function):
            raise InvalidArgumentError(
                f"A scorer is a function, but {function!r} is not callable. To set a name, pass name=."
            )
        spec = ScorerSpec(
            name=get_callable_name(function) if name is None else name,
            kind="function",
            version=None if version is None else str(version),
            ref=get_import_path(function),
            field=field,
            expected=expected,
            threshold=threshold,
            range=range,
            higher_is_better=higher_is_better,
        )
        paths = [depends] if isinstance(depends, str | os.PathLike) else depends
        return UserScorer(function, spec, [Path(path).resolve() for path in paths])

    return decorate if function is None else decorate(function)


def _inspect_parameters(function: Callable[..., Any], name: str) -> tuple[tuple[str, ...], bool]:
    """Return the evidence names that `function` takes, and whether they can be passed positionally."""
    parameters = list(get_signature(function).parameters.values())
    evidence_parameters = [parameter for parameter in parameters if parameter.name in EVIDENCE_COLUMNS]
    for parameter in parameters:
        if (
            parameter not in evidence_parameters
            and parameter.default is parameter.empty
            and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        ):
            raise InvalidArgumentError(
                f'The scorer "{name}" has a parameter "{parameter.name}", which is unsupported and has no default.'
                f"{format_suggestion(parameter.name, EVIDENCE_COLUMNS)} "
                f"A scorer may take {', '.join(EVIDENCE_COLUMNS)}."
            )
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return tuple(EVIDENCE_COLUMNS), False
    # A decorator's wrapper may take keywords only, regardless of the signature that it reports.
    is_positional = parameters[: len(evidence_parameters)] == evidence_parameters and not hasattr(
        function, "__wrapped__"
    )
    return tuple(parameter.name for parameter in evidence_parameters), is_positional and all(
        parameter.kind is not parameter.KEYWORD_ONLY for parameter in evidence_parameters
    )


def _call_with_keywords(function: Callable[..., Any], names: tuple[str, ...], *values: Any) -> Any:
    return function(**dict(zip(names, values, strict=True)))


def decode_evidence(parameter: str, batch: pl.DataFrame) -> list[Any]:
    """Return the argument for `parameter` in each row of `batch`."""
    columns = [batch[column] for column in EVIDENCE_COLUMNS[parameter]]
    if parameter == "metadata":
        return list(map(from_json, columns[0]))
    if parameter == "trace":
        return list(map(Trace, map(read_spans, columns[0]), *columns[1:]))
    return decode_column(*columns)


def _hash_file(path: Path) -> str:
    try:
        return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]
    except OSError as error:
        raise InvalidArgumentError(f"The file {path} in a scorer's depends= can't be read: {error.strerror}.") from None
