"""A table with a row for each host, and a column for each tier of switches above it."""

from collections import Counter
from collections.abc import Iterator

from tf_gym.importers.hostlist import MAX_HOSTS
from tf_gym.importers.streams import TextStream
from tf_gym.importers.tables import find_layout, locate, read_rows
from tf_gym.support.errors import InputError
from tf_gym.support.text import one_line

# Alibaba's names are ASW, PSW and DSW: access, pod and data-centre switch.
_COLUMNS = {
    "host": (
        *("hostname", "hosts", "node_name", "node", "nodes", "server", "machine", "ip", "name"),
        *("host_name", "node_id", "machine_id", "nodelist", "sn"),
    ),
    "rack": (
        *("asw", "leaf", "leaf_switch", "tor", "tor_switch", "access_switch", "rack_switch"),
        *("rack_id", "rack_name", "leaf_id", "switch", "switch_name", "switch_id", "block"),
    ),
    "pod": (
        *("psw", "pod_switch", "pod_id", "pod_name", "spine", "spine_switch", "spine_id"),
        *("agg", "agg_switch", "aggregation", "aggregation_switch"),
    ),
    "core": ("dsw", "core_switch", "core_id", "super_spine"),
}
_GPU_COLUMN = {"gpu_type": ("gpu_model", "gpu_name", "gres", "gpu")}


def is_host_table(stream: TextStream) -> bool:
    """Whether a file has a header with a host or a tier, and is no sentence about them."""
    layout = find_layout(stream, _COLUMNS | _GPU_COLUMN)
    return bool(layout and len(locate(layout, _COLUMNS | _GPU_COLUMN)) > (layout.delimiter == " "))


def host_rows(stream: TextStream) -> Iterator[tuple[int, str, tuple[str, str], str, str]]:
    """Yields each row's line, its rack's name, its pod, its hosts and what it says of GPUs.

    Sites number racks afresh in each pod, so a name that recurs gets its pod's in front.
    """
    layout = find_layout(stream, _COLUMNS | _GPU_COLUMN)
    assert layout is not None
    if "rack" not in locate(layout, _COLUMNS):
        raise InputError(
            f"{stream.path} has no column for rack, so it does not say which hosts share a switch. "
            f"Its header is {one_line(', '.join(layout.header)[:300])}. Add a rack column, "
            "with one name throughout if the network is flat."
        )
    table = read_rows(
        stream, layout, _COLUMNS | _GPU_COLUMN, ("host", "rack"), max_rows=4 * MAX_HOSTS
    )
    for name in _COLUMNS:
        if name in table and (name in ("host", "rack") or (table.text(name) != "").any()):
            table.require(name, table.text(name) != "", "is empty. Fill it in or remove the row")
    paths = list(zip(*map(table.text, ("core", "pod", "rack")), strict=True))
    uses = Counter(path[-1] for path in set(paths))
    cells = table.text("host"), table.text("gpu_type")
    for line, path, hosts, gpus in zip(table.lines.tolist(), paths, *cells, strict=True):
        yield (
            line,
            path[-1] if uses[path[-1]] == 1 else "/".join(filter(None, path)),
            path[:2],
            hosts,
            gpus,
        )
