"""Building one scenario file from several imports and calibrations."""

import filecmp
import itertools
from collections.abc import Iterator, Mapping
from functools import reduce
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tomlkit

from tf_gym.importers.hostlist import expand
from tf_gym.importers.job_tables import write_trace
from tf_gym.importers.streams import PathLike
from tf_gym.scenario.loading import MAX_TOML_BYTES, fold_case, load_scenario
from tf_gym.scenario.migration import SITE_DEFAULTS, USUAL_AT_A_SITE
from tf_gym.scenario.scenario import FORMAT_VERSION, Scenario
from tf_gym.support.errors import InputError
from tf_gym.support.files import read_text, refuse_special, write_bytes, write_text
from tf_gym.support.folders import sole_editor
from tf_gym.workload.trace import Trace

ASSUMED = "assumed: the default"
_TO_FIT = "assumed: to fit"
BY_HAND = "set by hand"
BY_JOBS_ENERGY = "jobs' energy in"

# What an answer depends on most. Those that no file has set are marked as assumed.
IMPORTANT = (
    "cluster.racks",
    "cluster.gpu",
    "cluster.gpus_per_node",
    "cluster.nic_gbps",
    "cluster.rack_uplink_gbps",
    "cluster.pod_uplink_gbps",
    "power.curves",
    "power.host_w_per_gpu",
    "power.limit_w",
    "workload.trace",
    "workload.gpu_power_quantiles_w",
    "workload.communication_scale",
    "disturbances.traffic",
    "disturbances.stragglers",
)
_JOBS_CHECKED = 5000


def update_site(
    path: PathLike,
    values: Mapping[str, Any],
    source: str,
    by_hand: Mapping[str, Any] | None = None,
    guessed: Mapping[str, Any] | None = None,
) -> Scenario:
    """Merges values into a scenario file, keeping its other values and its comments.

    Args:
        path: The TOML file. It is created if absent, and untouched if anything is wrong.
        values: A nested dict of settings. None leaves a setting as it is.
        source: Where they came from, such as a file's name. `sources` records each value as
            "measured: <source>".
        by_hand: More settings, which the user gave.
        guessed: More settings, which the values depend on but the source does not reveal.

    Returns:
        The scenario that the file now holds.
    """
    changes = {f"measured: {source}": values, BY_HAND: by_hand or {}}
    with sole_editor(Path(path)):
        return _update(Path(path), changes | {f"{_TO_FIT} {source}": guessed or {}})


def add_trace(path: PathLike, trace: Trace, source: str) -> Scenario:
    """Makes a trace a site's workload, as a CSV beside the site's file. Nothing is overwritten."""
    site = Path(path)
    _open(site)
    with sole_editor(site):
        return _add_trace(site, trace, source)


def _update(path: Path, changes: Mapping[str, Mapping[str, Any]]) -> Scenario:
    write_text(path, _draft(path, changes))
    return load_scenario(path)


def _add_trace(site: Path, trace: Trace, source: str) -> Scenario:
    with TemporaryDirectory() as folder:
        scratch = Path(folder, "jobs.csv")
        write_trace(scratch, trace)
        for number in itertools.count(1):
            ending = f"-{number}" if number > 1 else ""
            copy = site.resolve().with_name(f"{site.stem}.jobs{ending}.csv")
            new = not copy.exists() and not copy.is_symlink()
            if new or (copy.is_file() and filecmp.cmp(scratch, copy, shallow=False)):
                break
        if new:
            write_bytes(copy, scratch.read_bytes())
    try:
        return _update(site, {f"measured: {source}": {"workload": {"trace": copy.name}}})
    except InputError:
        if new:
            copy.unlink()
        raise


def assumed_keys(scenario: Scenario) -> list[str]:
    """The important settings that are marked as assumed and have not been edited since."""
    marked = [key for key in IMPORTANT if scenario.sources.get(key) == ASSUMED]
    pair = (scenario, Scenario())
    values = {key: [reduce(getattr, key.split("."), one) for one in pair] for key in marked}
    return [key for key, (now, default) in values.items() if now == default]


def still_assumed(scenario: Scenario) -> list[str]:
    """Those of `assumed_keys` that matter at this site, and what imports had to assume."""
    keys = assumed_keys(scenario)
    keys += [key for key, mark in scenario.sources.items() if mark.startswith(_TO_FIT)]
    for name, usual in SITE_DEFAULTS.items():
        for key, value in usual.items():
            is_marked = scenario.sources.get(f"{name}.{key}") == USUAL_AT_A_SITE
            if is_marked and getattr(getattr(scenario, name), key) == value:
                keys.append(f"{name}.{key}")
    has_pods = len({rack.pod for rack in scenario.cluster.layout}) > 1
    return sorted(key for key in keys if has_pods or key != "cluster.pod_uplink_gbps")


def mismatches(trace: Trace, scenario: Scenario) -> Iterator[str]:
    """Yields the ways in which a sample of the jobs contradicts the site's cluster."""
    cluster = scenario.cluster
    step = max(1, len(trace) // _JOBS_CHECKED)
    hosts: set[str] = set()
    most = 0
    for node_list, gpus in set(zip(trace.node_list[::step], trace.gpus[::step], strict=True)):
        try:
            names = expand(node_list)
        except InputError as error:
            yield str(error)
            return
        hosts.update(names)
        most = max(most, -(-gpus // len(names)) if names else 0)
    largest = max(rack.gpus_per_node or cluster.gpus_per_node for rack in cluster.layout)
    if most > largest or (0 < most < largest and "cluster.gpus_per_node" in assumed_keys(scenario)):
        yield (
            f"Jobs use up to {most} GPUs a node, but the site's nodes have {largest}. "
            "Check cluster.gpus_per_node."
        )
    known = {host for rack in cluster.racks for host in rack.hosts}
    if known and (strangers := sorted(hosts - known)):
        yield (
            f"Jobs ran on hosts that are in no rack, such as {', '.join(strangers[:3])}. "
            "Import a topology that has them."
        )


def _draft(path: Path, changes: Mapping[str, Mapping[str, Any]]) -> str:
    """The file's new text, validated. `changes` holds settings under the mark that they get."""
    document = _open(path)
    # Taken out and put back, so that it stays last.
    sources = document.pop(_spelling(document, "sources"), None) or tomlkit.table()
    for mark, values in changes.items():
        for keys, value in _leaves(fold_case(values)):
            section = document
            for key in keys[:-1]:
                section = section.setdefault(_spelling(section, key), {})
                if not isinstance(section, Mapping):
                    raise InputError(f"{key} has no setting {keys[-1]}. Check the key.")
            section[_spelling(section, keys[-1])] = _item(value)
            sources[".".join(keys)] = mark
    for name, usual in SITE_DEFAULTS.items():
        section = document.setdefault(_spelling(document, name), {})
        for key in usual.keys() - map(str.lower, section):
            section[key], sources[f"{name}.{key}"] = usual[key], USUAL_AT_A_SITE
    written = [".".join(keys) + "." for keys, _ in _leaves(fold_case(document.unwrap()))]
    for key in IMPORTANT:
        if any(name.startswith(f"{key}.") for name in sources):
            sources.pop(key, None)
        elif sources.get(key, ASSUMED) == ASSUMED:
            by_hand = any(name.startswith(f"{key}.") for name in written)
            sources[key] = BY_HAND if by_hand else ASSUMED
    document["sources"] = sources
    text = tomlkit.dumps(document).encode(errors="replace").decode()
    if len(text.encode()) > MAX_TOML_BYTES:
        raise InputError(
            f"{path} is unchanged: it would be over the limit of {MAX_TOML_BYTES:,} bytes. "
            "Import a part of the cluster."
        )
    try:
        load_scenario(fold_case(tomlkit.parse(text).unwrap()))
    except InputError as error:
        raise InputError(f"{path} is unchanged. {error}") from None
    return text


def _open(path: Path) -> Any:
    if path.suffix.lower() != ".toml":
        raise InputError(f"--into takes a scenario file, not {path}. Give a name ending in .toml.")
    refuse_special(path)
    document = tomlkit.document()
    if path.exists():
        # It must be a scenario already, so that another program's file is never edited.
        load_scenario(path)
        document = tomlkit.parse(read_text(path, MAX_TOML_BYTES).replace("\u00a0", " "))
    document.setdefault(_spelling(document, "format_version"), FORMAT_VERSION)
    return document


def _spelling(section: Mapping[str, Any], key: str) -> str:
    """A key in the letter case that the file already uses."""
    return next((name for name in section if name.lower() == key), key)


def _leaves(values: Mapping[str, Any]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from (((key, *keys), leaf) for keys, leaf in _leaves(value))
        elif value is not None:
            yield (key,), value.tolist() if hasattr(value, "tolist") else value


def _item(value: Any) -> Any:
    """Writes a list of records, such as racks, one to a line."""
    if not (isinstance(value, list | tuple) and value and all(isinstance(v, dict) for v in value)):
        return value
    rows = tomlkit.array()
    for record in value:
        row = tomlkit.inline_table()
        row.update(record)
        rows.append(row)
    return rows.multiline(True)
