"""From a recipe's name or file, and settings on top of it, to a `Recipe`."""

import difflib
import re
import tomllib
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import inspect

from rsvqa_ext.errors import InputError
from rsvqa_ext.runs.recipe import PATHS, Recipe

DEFAULT_RECIPE = "easy2hard"
BUILT_IN = Path(__file__).with_name("recipes")
ABBREVIATIONS = {"lr": "learning_rate", "bs": "batch_size", "wd": "weight_decay"}
ADVICE = {
    "bands": "give the bands' positions in the file with commas between, such as 4,3,2",
    "range": "give two numbers with a comma between, such as 1000,4000",
}

Settings = Mapping[str, Any]  # by dotted key, such as "model.easy2hard.cga"


def recipe_names() -> list[str]:
    """The recipes that come with the package."""
    return sorted(path.stem for path in BUILT_IN.glob("*.toml"))


def load_recipe(
    source: str | Path | Recipe = DEFAULT_RECIPE,
    settings: Settings | None = None,
    *,
    defaults: Settings | None = None,
) -> Recipe:
    """Resolve a recipe, with `settings` on top.

    `defaults` override the built-in recipes, and yield to whatever the user wrote.
    """
    if isinstance(source, Recipe):
        values = flatten(msgspec.to_builtins(source))
    else:
        values = {}
        for path, layer in reversed(_ancestry(source)):
            values |= layer
            if path.parent == BUILT_IN:
                values |= defaults or {}
    given = {key: _plain(value) for key, value in flatten(settings or {}).items()}
    values = _anchor(values | _known(given, ""), Path.cwd())
    try:
        return msgspec.convert(_nest(values), Recipe, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(_explain(str(error), values)) from None


def parse_settings(assignments: Iterable[str]) -> dict[str, Any]:
    """The command line's `KEY=VALUE` pairs. Text needs no quotes, and a list no brackets."""
    pairs = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment}: write KEY=VALUE, such as --set epochs=10")
        pairs[key.strip()] = text.strip()
    return {key: _parse(text, _fields()[key]) for key, text in _known(pairs, "--set: ").items()}


def flatten(table: Settings, prefix: str = "") -> dict[str, Any]:
    """Nested tables by dotted key."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, Mapping) and prefix + key not in _fields():
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def settings_in_force(recipe: Recipe) -> dict[str, Any]:
    """By dotted key, without those of the architecture that it does not use."""
    unused = "model.easy2hard." if recipe.model.architecture == "jgrcan" else "model.jgrcan."
    settings = flatten(msgspec.to_builtins(recipe))
    return {key: value for key, value in settings.items() if not key.startswith(unused)}


def _plain(value: Any) -> Any:
    """NumPy's numbers and arrays, such as a percentile or a swept rate, as Python's."""
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _anchor(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """With relative paths taken from `folder`, so that a run does not depend on where it began."""
    paths = {key: values[key] for key in PATHS if isinstance(values.get(key), str | Path)}
    return values | {key: str(folder / Path(path).expanduser()) for key, path in paths.items()}


def _nest(values: Settings) -> dict[str, Any]:
    root: dict[str, Any] = {}
    for key, value in values.items():
        *parents, name = key.split(".")
        table = root
        for parent in parents:
            table = table.setdefault(parent, {})
        table[name] = value
    return root


def _ancestry(source: str | Path) -> list[tuple[Path, dict[str, Any]]]:
    """Each file and its settings, from `source` back through its bases to the default recipe."""
    layers: dict[Path, dict[str, Any]] = {}
    path = _locate(source, Path())
    while path not in layers:
        try:
            table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{path}: not a TOML file in UTF-8: {error}") from None
        base = str(table.pop("base", DEFAULT_RECIPE))
        layer = _known(flatten(table), f"{path}: ")
        unset = {key: _parse("none", _fields()[key]) for key in layer if layer[key] == "none"}
        layers[path] = _anchor(layer | unset, path.parent)  # TOML has no null
        if path == BUILT_IN / f"{DEFAULT_RECIPE}.toml":
            return list(layers.items())
        path = _locate(base, path.parent)
    raise InputError(f"{path}: this recipe is its own base; change its `base`")


def _locate(source: str | Path, folder: Path) -> Path:
    if source in recipe_names():
        return BUILT_IN / f"{source}.toml"
    path = folder / Path(source).expanduser()
    if not path.is_file():
        names = ", ".join(recipe_names())
        raise InputError(f"recipe '{path}' is neither a file nor one of: {names}")
    return path.resolve()


@cache
def _fields() -> dict[str, inspect.Type]:
    """The type of every setting, by dotted key."""

    def walk(key: str, kind: inspect.Type) -> Iterable[tuple[str, inspect.Type]]:
        if isinstance(kind, inspect.StructType):
            for field in kind.fields:
                yield from walk(f"{key}.{field.name}".lstrip("."), field.type)
        else:
            yield key, kind

    return dict(walk("", inspect.type_info(Recipe)))


def _known(values: dict[str, Any], where: str) -> dict[str, Any]:
    for key in values:
        if key not in _fields():
            nearest = max(_fields(), key=lambda known: _likeness(key, known))
            raise InputError(f"{where}there is no setting '{key}'; the nearest is '{nearest}'")
    return values


def _likeness(key: str, known: str) -> float:
    """People mistype a key, leave its table out, or write only its table."""
    key = ABBREVIATIONS.get(key.lower(), key)
    forms = (known, known.rpartition(".")[2], known.partition(".")[0])
    return max(difflib.SequenceMatcher(None, key.lower(), form).ratio() for form in forms)


def _parse(text: str, kind: inspect.Type) -> Any:
    kinds = {type(one) for one in (kind.types if isinstance(kind, inspect.UnionType) else [kind])}
    if inspect.NoneType in kinds and text.lower() in ("", "none", "null"):
        return None
    if inspect.StrType in kinds:
        return text[1:-1] if len(text) > 1 and text[0] == text[-1] in "'\"" else text
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text
    sequence = kinds & {inspect.TupleType, inspect.VarTupleType}
    if sequence and not isinstance(value, list) and ("," in text or inspect.IntType not in kinds):
        return [item.strip(" '\"") for item in text.strip("[]").split(",")]
    return value


def _explain(message: str, values: Settings) -> str:
    """msgspec's complaint, led by the setting's name and followed by its choices."""
    problem, _, location = message.partition(" - at `$.")
    key = re.split(r"[`\[]", location)[0]
    if key not in values:
        return f"{key}: {problem}" if key else problem
    if isinstance(kind := _fields()[key], inspect.LiteralType):
        problem = f"choose one of {', '.join(map(str, kind.values))}"
    return f"setting {key} = {values[key]!r}: {ADVICE.get(key, problem)}"
