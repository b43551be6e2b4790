"""What GPU power logs say about a site: which GPUs it has, and how hard its jobs drive them."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tf_gym.importers import dcgm
from tf_gym.importers.jobs import describe_skipped
from tf_gym.importers.nvidia_smi import SMI_COMMAND, read_nvidia_smi
from tf_gym.importers.streams import PathLike, Progress, open_text
from tf_gym.importers.tables import Table
from tf_gym.scenario.gpus import GPUS
from tf_gym.support.errors import InputError

MAX_POWER_W = 5000
QUANTILES = 21
# Without utilisation, a GPU counts as busy above this multiple of idle power. Assumed.
BUSY_OVER_IDLE = 1.5


@dataclass(frozen=True)
class Telemetry:
    """Readings of GPU power.

    Attributes:
        formats: The kinds of log that they came from.
        power_w: (samples,) Each reading.
        utilisation: (samples,) The GPU's utilisation in percent, NaN where unknown.
        gpus: The number of GPUs read.
        gpu_names: Their product names, where the logs have them.
        skipped: Rows left out, counted by reason.
    """

    formats: list[str]
    power_w: np.ndarray
    utilisation: np.ndarray
    gpus: int
    gpu_names: list[str]
    skipped: dict[str, int]

    @property
    def gpu(self) -> str | None:
        """The catalogue's name for these GPUs, if they are all of one type in it."""
        types = {catalogue_name(name) for name in self.gpu_names}
        return types.pop() if len(types) == 1 else None

    def busy(self, idle_w: float) -> np.ndarray:
        """Which readings are of a working GPU. `idle_w` is the catalogue's idle power."""
        by_power = self.power_w > BUSY_OVER_IDLE * min(idle_w, self.power_w.min())
        return np.where(np.isnan(self.utilisation), by_power, self.utilisation > 0)


def read_telemetry(
    paths: Sequence[PathLike], columns: Sequence[str] | None = None, progress: Progress = None
) -> Telemetry:
    """Pools logs of nvidia-smi, `dcgmi dmon` or dcgm-exporter, such as one from each node.

    Args:
        paths: The logs. Each one's format is detected.
        columns: The fields of nvidia-smi logs without a header, in order.
        progress: Called with the share read of each large file.
    """
    formats, names, gpus, skipped = set(), set(), set(), Counter[str]()
    power_w, utilisation = [], []
    for path in paths:
        name, table = _read_table(path, columns, progress)
        watts = table.numbers("power.draw", "W")
        table.require("power.draw", ~(watts > MAX_POWER_W), "is not one GPU's power. Give watts")
        table.drop(~(watts > 0), "no power reading")
        if not len(table):
            why = f" Skipped: {describe_skipped(table.skipped)}." if table.skipped else ""
            raise InputError(f"{path} holds no power reading.{why} Log with: {SMI_COMMAND}")
        formats.add(name)
        power_w.append(watts[watts > 0])
        utilisation.append(table.numbers("utilization.gpu", "%"))
        names |= set(table.text("name")) - {""}
        gpus |= _identities(table)
        skipped += table.skipped
    readings = np.concatenate(power_w), np.concatenate(utilisation)
    return Telemetry(sorted(formats), *readings, len(gpus), sorted(names), dict(skipped))


def power_quantiles_w(power_w: np.ndarray) -> list[float]:
    """The value of `workload.gpu_power_quantiles_w`.

    Each is the middle of an equal share of the readings, so that one spike is not a job's power.
    """
    levels = (np.arange(QUANTILES) + 0.5) / QUANTILES
    return np.quantile(power_w, levels).round(1).clip(0.1).tolist()


def catalogue_name(product: str) -> str | None:
    """The catalogue's name for a product such as "NVIDIA A100-SXM4-80GB", if it has one."""
    words = re.split(r"[^a-z0-9]+", product.lower())
    name = next((word for word in words if word in GPUS), None)
    if name and {"pcie", "nvl"} & set(words) and name in ("a100", "h100"):
        # These boards have far lower power limits than the SXM modules of the same name.
        name += "-pcie"
    return name if name in GPUS else None


def _read_table(
    path: PathLike, columns: Sequence[str] | None, progress: Progress
) -> tuple[str, Table]:
    with open_text(path, progress) as stream:
        if dcgm.is_exporter(stream):
            return "dcgm-exporter", dcgm.read_exporter(stream)
        if dcgm.is_dmon(stream):
            return "dcgmi dmon", dcgm.read_dmon(stream)
        return "nvidia-smi", read_nvidia_smi(stream, columns)


def _identities(table: Table) -> set[tuple[str, ...]]:
    if "uuid" not in table and "index" not in table:
        return {(table.path, str(index)) for index in range(_rows_a_round(table))}
    rows = set(zip(*map(table.text, ("uuid", "hostname", "index")), strict=True))
    return {
        (uuid, index) if uuid.upper().startswith("GPU-") else (host or table.path, index)
        for uuid, host, index in rows
    }


def _rows_a_round(table: Table) -> int:
    """Counts unnamed GPUs by their times: nvidia-smi reads them all at once, then sleeps."""
    first = {"timestamp": table.text("timestamp")[:1000]}
    try:
        times = Table(table.path, first, {}, table.lines[:1000], Counter()).times("timestamp")
    except InputError:
        return 1
    gaps = np.diff(times[~np.isnan(times)])
    if not gaps.size:
        return 1
    starts = np.flatnonzero(gaps > max(0.25 * np.quantile(gaps, 0.95), 0.02))
    return math.ceil(np.median(np.diff([-1, *starts, len(gaps)])))
