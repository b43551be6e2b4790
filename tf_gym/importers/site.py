"""Building one scenario file from several imports and calibrations."""

from collections.abc import Iterator, Mapping
from functools import reduce
from pathlib import Path
from typing import Any

import tomlkit

from tf_gym.importers.streams import PathLike
from tf_gym.scenario.loading import MAX_TOML_BYTES, load_scenario, read_toml
from tf_gym.scenario.scenario import FORMAT_VERSION, Scenario
from tf_gym.support.errors import InputError
from tf_gym.support.files import read_text, write_text

ASSUMED = "assumed: the default"
BY_HAND = "set by hand"

# What an answer depends on most. Those that no file has set are marked as assumed.
IMPORTANT = (
    "cluster.racks",
    "cluster.gpu",
    "cluster.gpus_per_node",
    "cluster.nic_gbps",
    "cluster.rack_uplink_gbps",
    "cluster.pod_uplink_gbps",
    "cluster.hop_latency_s",
    "power.host_w_per_gpu",
    "workload.trace",
    "workload.communication_scale",
    "disturbances.traffic",
    "disturbances.stragglers",
)


def update_site(path: PathLike, values: Mapping[str, Any], source: str) -> Scenario:
    """Merges values into a scenario file, keeping its other values and its comments.

    Args:
        path: The TOML file. It is created if absent, and untouched if anything is wrong.
        values: A nested dict of settings.
        source: Where they came from, such as a file's name. `sources` records each value as
            "measured: <source>".

    Returns:
        The scenario that the file now holds.
    """
    text, scenario = draft_site(path, values, source)
    write_text(Path(path), text)
    return scenario


def draft_site(path: PathLike, values: Mapping[str, Any], source: str) -> tuple[str, Scenario]:
    """The text that `update_site` would write, validated, and its scenario."""
    document = _open(Path(path))
    sources = document.setdefault("sources", tomlkit.table())
    for keys, value in _leaves(values):
        section = reduce(lambda table, key: table.setdefault(key, {}), keys[:-1], document)
        section[keys[-1]] = _item(value)
        sources[".".join(keys)] = f"measured: {source}"
    written = {".".join(keys) + "." for keys, _ in _leaves(document.unwrap())}
    for key in IMPORTANT:
        if sources.get(key, ASSUMED) == ASSUMED:
            by_hand = any(name.startswith(f"{key}.") for name in written)
            sources[key] = BY_HAND if by_hand else ASSUMED
    text = tomlkit.dumps(document)
    try:
        return text, load_scenario(tomlkit.parse(text).unwrap())
    except InputError as error:
        raise InputError(f"{path} is unchanged, as {source} would spoil it. {error}") from None


def assumed_keys(scenario: Scenario) -> list[str]:
    """The important settings that are still at their defaults."""
    return [key for key, source in scenario.sources.items() if source == ASSUMED]


def _open(path: Path) -> Any:
    if path.suffix.lower() != ".toml":
        raise InputError(f"--into takes a scenario file, not {path}. Give a name ending in .toml.")
    if not path.exists():
        return tomlkit.parse(f"format_version = {FORMAT_VERSION}\n")
    # What is there must be a scenario already, so that another program's file is never edited.
    load_scenario(path)
    document = tomlkit.parse(read_text(path, MAX_TOML_BYTES))
    if "format_version" not in read_toml(path):
        document["format_version"] = FORMAT_VERSION
    return document


def _leaves(values: Mapping[str, Any]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from (((key, *keys), leaf) for keys, leaf in _leaves(value))
        elif value is not None:
            yield (key,), value.tolist() if hasattr(value, "tolist") else value


def _item(value: Any) -> Any:
    """Writes a list of records, such as racks, one to a line."""
    if not (isinstance(value, list | tuple) and value and isinstance(value[0], Mapping)):
        return value
    rows = tomlkit.array()
    for record in value:
        row = tomlkit.inline_table()
        row.update(record)
        rows.append(row)
    return rows.multiline(True)
