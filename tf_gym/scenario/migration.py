"""Bringing the settings of an older scenario to the present format."""

from collections.abc import Mapping
from typing import Any

from tf_gym.scenario.scenario import FORMAT_VERSION
from tf_gym.support.errors import InputError

# What a real site is taken to have, where the `default` preset keeps a simpler model.
SITE_DEFAULTS = {"cluster": {"ring_over": "nccl"}, "power": {"hosts": "air"}}
USUAL_AT_A_SITE = "assumed: usual at a site"
_STORED_SECTIONS = {"description", "workload", "scheduling", "disturbances", "control", "models"}
_FIRST_SWITCH_W = 250


def migrated(values: Mapping[str, Any]) -> Mapping[str, Any]:
    """Settings in the present format. Those that name no version are in it already."""
    version = values.get("format_version")
    if type(version) is int and version > FORMAT_VERSION:
        raise InputError(
            f"The scenario has format version {version}, but this release reads up to "
            f"{FORMAT_VERSION}. Upgrade tf_gym."
        )
    if type(version) is not int or version != 1:
        return values
    new = {key: dict(v) if isinstance(v, Mapping) else v for key, v in values.items()}
    new["format_version"] = FORMAT_VERSION
    cluster, power, sources = (_table(new, name) for name in ("cluster", "power", "sources"))
    if new.keys() >= _STORED_SECTIONS:
        # A stored run lists every default, which says nothing about the site.
        if power.get("switch_w") == _FIRST_SWITCH_W:
            del power["switch_w"]
        if cluster.get("ring_over") == "nodes" and "cluster.ring_over" not in sources:
            del cluster["ring_over"]
    # Only importers and calibrations write `sources`, so such a file is a site's.
    for name, usual in SITE_DEFAULTS.items() if sources else ():
        section = _table(new, name)
        for key in usual.keys() - section.keys():
            section[key], sources[f"{name}.{key}"] = usual[key], USUAL_AT_A_SITE
    if "curves" in power:
        power["curves"] = _marked(power["curves"], "power.curves", sources)
    return new


def _table(values: dict[str, Any], name: str) -> dict[str, Any]:
    """A section to edit in place. One that is no table is left for validation to refuse."""
    return values[name] if isinstance(values.setdefault(name, {}), dict) else {}


def _marked(table: Any, key: str, sources: Mapping[str, Any]) -> Any:
    """Marks the curves under `key` that `tf-gym calibrate power` fitted to measured means."""
    if not isinstance(table, Mapping):
        return table
    if str(sources.get(f"{key}.demand_w")).startswith("measured"):
        return {"includes_waits": True, **table}
    return {name: _marked(below, f"{key}.{name}", sources) for name, below in table.items()}
