"""From a preset's name, a TOML file or a dict of overrides to a `Scenario`."""

import os
import re
import tomllib
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, get_args, get_origin

from tf_gym.scenario.base import Settings
from tf_gym.scenario.control import EngineName
from tf_gym.scenario.ignored import ignored_settings
from tf_gym.scenario.migration import migrated
from tf_gym.scenario.power import SiteCap
from tf_gym.scenario.scenario import Scenario
from tf_gym.support.errors import InputError, unknown
from tf_gym.support.files import read_text

ScenarioLike = str | os.PathLike[str] | Mapping[str, Any] | Scenario

MAX_TOML_BYTES = 4 * 2**20
MAX_NESTING = 8
_PRESETS = Path(__file__).parent / "presets"
# tomllib's time grows with the square of a dotted key's length.
_LONG_KEY = re.compile(r"(?:^|[{,])[ \t\[]*+(?:[\w\"' \t-]++\.){64}", re.MULTILINE)
_ASSIGNMENT = re.compile(r"""((?:"(?:[^"\\]|\\.)*+"|'[^']*+'|[^="'\n#\[])++)=(.*)""", re.DOTALL)


def preset_names() -> list[str]:
    """The names of the shipped presets."""
    return sorted(path.stem for path in _PRESETS.glob("*.toml"))


def load_scenario(
    scenario: ScenarioLike = "default",
    overrides: Mapping[str, Any] | None = None,
    trace: str | os.PathLike[str] | None = None,
) -> Scenario:
    """Loads and validates a scenario.

    Args:
        scenario: A preset's name, a TOML path, a nested dict of overrides on `default`, or a
            `Scenario`.
        overrides: A nested dict laid over it.
        trace: A job trace that replaces its workload.

    Raises:
        ValueError: A name or key is unknown, or a value is impossible.
    """
    if isinstance(scenario, Scenario) and not overrides and trace is None:
        return scenario
    own = migrated(_values(scenario))
    values = merge(own, overrides or {})
    if trace is not None:
        values = merge(values, {"workload": {"trace": os.fspath(trace)}})
    values = dict(migrated(_without_stale_sources(own, values)))
    named = isinstance(scenario, str | os.PathLike)
    loaded = Scenario.parse(
        merge(Scenario().model_dump(include={"disturbances"}), values),
        f"scenario {scenario}" if named else "scenario",
    )
    # Our own variations on a loaded scenario need not all apply to it.
    if not isinstance(scenario, Scenario):
        _warn_of_ignored(loaded, own, overrides or {})
    return loaded


def on_engine(scenario: Scenario, engine: str | None) -> Scenario:
    """A scenario under the `engine` keyword, which overrides `control.engine` unless it is None."""
    if engine is not None and engine not in get_args(EngineName):
        raise unknown("engine", engine, get_args(EngineName))
    return load_scenario(scenario, {"control": {"engine": engine}} if engine else None)


def as_plain_values(scenario: Scenario) -> dict[str, Any]:
    """Every setting as JSON or TOML can hold it, with a trace's whole path. It loads as it was."""
    values = scenario.model_dump(mode="json", exclude_none=True)
    if scenario.workload.trace:
        values["workload"]["trace"] = os.path.abspath(scenario.workload.trace)
    if scenario.power.site_cap and scenario.power.site_cap.schedule:
        values["power"]["site_cap"]["schedule"] = os.path.abspath(scenario.power.site_cap.schedule)
    return values


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Reads a TOML file of settings."""
    text = read_text(Path(path), MAX_TOML_BYTES)
    too_deep = InputError(f"{path} is nested too deeply. Check that it is the right file.")
    if _LONG_KEY.search(text):
        raise too_deep
    try:
        # Text pasted from a web page or a document brings no-break spaces.
        values = tomllib.loads(text.replace("\u00a0", " "))
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}. {_remedy(text, error)}") from None
    except RecursionError:
        raise too_deep from None
    return merge({}, values)


def fold_case(values: Mapping[str, Any], section: type[Settings] = Scenario) -> dict[str, Any]:
    """Puts the keys of settings in lower case. Names of the user's own, such as tenants, stay."""
    folded: dict[str, Any] = {}
    for key, value in values.items():
        field = section.model_fields.get(key.lower())
        name = key.lower() if field else key
        if name in folded:
            raise InputError(f"{name} is set twice, in different letter case. Remove one.")
        kind: Any = field and field.annotation
        listed = get_origin(kind) is tuple and isinstance(value, list)
        kind = get_args(kind)[0] if listed else kind
        if isinstance(kind, type) and get_origin(kind) is None and issubclass(kind, Settings):
            items = value if listed else [value]
            items = [fold_case(item, kind) if isinstance(item, dict) else item for item in items]
            value = items if listed else items[0]
        folded[name] = value
    return folded


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Turns texts like `cluster.pods=4` into a nested dict. Each is TOML, but text may be bare."""
    values: dict[str, Any] = {}
    for assignment in assignments:
        match = _ASSIGNMENT.fullmatch(assignment)
        keys = _parsed(f"{match[1]} = 0") if match else None
        if not match or keys is None:
            raise InputError(
                f"Cannot read the setting {assignment[:200]!r}. Write section.key=value, with "
                "quotes round a key that has a dot or a space in it."
            )
        parsed = _parsed(f"value = {match[2]}") or {}
        innermost = keys
        while isinstance(below := innermost[key := next(iter(innermost))], dict):
            innermost = below
        innermost[key] = parsed["value"] if len(parsed) == 1 else match[2].strip()
        values = merge(values, keys)
    return values


def _parsed(toml: str) -> dict[str, Any] | None:
    try:
        return None if _LONG_KEY.search(toml) else tomllib.loads(toml)
    except (ValueError, RecursionError):
        return None


def merge(base: Mapping[str, Any], overrides: Mapping[str, Any], depth: int = 0) -> dict[str, Any]:
    """Lays one nested dict over another."""
    if depth > MAX_NESTING:
        raise InputError(f"Settings are nested over {MAX_NESTING} deep. Write section.key = value.")
    merged = dict(base)
    for key, value in overrides.items():
        if isinstance(value, Mapping):
            below = merged.get(key)
            # A path is short for a table, and must outlast a change to that table's other keys.
            if key == "site_cap" and isinstance(below, str | os.PathLike):
                below = {"schedule": os.fspath(below)}
            value = merge(below if isinstance(below, Mapping) else {}, value, depth + 1)
        merged[key] = value
    return merged


def _without_stale_sources(own: Mapping[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    """Drops the source of each setting that an override has changed."""

    def at(settings: Any, key: str) -> Any:
        for part in str(key).split("."):
            settings = settings.get(part) if isinstance(settings, Mapping) else None
        return settings

    marks = _section(own, "sources")
    stale = {key for key in marks if at(own, key) != at(values, key)}
    kept = {key: mark for key, mark in _section(values, "sources").items() if key not in stale}
    return values | {"sources": kept} if stale else values


def _warn_of_ignored(
    loaded: Scenario, own: Mapping[str, Any], overrides: Mapping[str, Any]
) -> None:
    """Warns of an override without effect, and of a value that its own file overrules."""
    for section, key, reason in ignored_settings(loaded):
        given, written = (_section(values, section) for values in (overrides, own))
        settings = getattr(loaded, section)
        # A file's generator still serves `tf-gym workload`, and a stored one lists every default.
        changed = getattr(settings, key) != type(settings).model_fields[key].default
        overruled = changed and key in written and ("racks" in written or key == "trace_load")
        if given.get(key) is not None or overruled:
            warnings.warn(f"{section}.{key} has no effect, because {reason} instead.", stacklevel=1)
    if (cap := loaded.power.site_cap) and cap.schedule:
        for key in "low", "high", "mean_s":
            if getattr(cap, key) != getattr(SiteCap(), key):
                warnings.warn(
                    f"power.site_cap.{key} has no effect, because the caps come from a schedule. "
                    "Change the schedule instead.",
                    stacklevel=1,
                )


def _section(values: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    return values[name] if isinstance(values.get(name), Mapping) else {}


def _values(scenario: ScenarioLike) -> Mapping[str, Any]:
    if isinstance(scenario, Scenario):
        return scenario.model_dump(exclude_defaults=True)
    if isinstance(scenario, Mapping):
        return scenario
    if not isinstance(scenario, str | os.PathLike):
        raise InputError(
            f"A scenario is a preset's name, a TOML path, a dict or a Scenario, not {scenario!r}."
        )
    path = _PRESETS / f"{scenario}.toml" if scenario in preset_names() else Path(scenario)
    if not path.suffix and not path.is_file():
        raise unknown("scenario", os.fspath(scenario), preset_names())
    values = fold_case(read_toml(path))
    if "sources" in values:
        # Importers have always written the version, so a site's file without one is an old one.
        values.setdefault("format_version", 1)
    power = _section(values, "power")
    files = (
        (_section(values, "workload"), "trace"),
        (power, "site_cap"),
        (_section(power, "site_cap"), "schedule"),
    )
    for section, key in files:
        if isinstance(section, dict) and isinstance(section.get(key), str):
            # Relative to the file, so that a site's folder can be moved or used from anywhere.
            section[key] = str(path.resolve().parent / os.path.expanduser(section[key]))
    return values


def _remedy(text: str, error: ValueError) -> str:
    """Advice on the line that tomllib's message points to."""
    number = re.search(r"at line (\d+)", str(error))
    line = text.rstrip().split("\n")[: int(number[1]) if number else None][-1].strip()[:80]
    advice = {
        "[“”‘’]": "Use straight quotes.",
        r"\\": "Write paths with forward slashes.",
        r"=\s*[-+]?\d[\d.]*[, ]\d": "Write decimals with a point, and no thousands separators.",
        r"^[^=\[]*$": "Write key = value, and start a title or a note with #.",
        "": "Put text in quotes, give numbers no units, and set each key once.",
    }
    return f"In {line!r}: {next(words for sign, words in advice.items() if re.search(sign, line))}"
