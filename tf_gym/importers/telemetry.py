"""What GPU power logs say about a site: which GPUs it has, and how hard its jobs drive them."""

import functools
import math
import warnings
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from tf_gym.importers import dcgm, dmon
from tf_gym.importers.cells import is_missing
from tf_gym.importers.columns import Table
from tf_gym.importers.gpu_fields import as_percent, as_watts, is_activity, limit_kind, power_fields
from tf_gym.importers.gpu_names import named_gpus, one_type
from tf_gym.importers.jobs import describe_skipped
from tf_gym.importers.json_lists import is_json
from tf_gym.importers.nvidia_smi import SMI_COMMAND, read_nvidia_smi
from tf_gym.importers.streams import PathLike, Progress, open_text
from tf_gym.importers.stuck_sensors import FROZEN, frozen_readings
from tf_gym.support.errors import InputError

QUANTILES = 21
# Without utilisation, a GPU counts as busy above this multiple of idle power. Assumed.
BUSY_OVER_IDLE = 1.5
# Above this multiple it is busy, whatever its counters of activity say. Assumed.
SURELY_BUSY_OVER_IDLE = 3.5
# More impossible readings than this are no glitch: the field is not one GPU's watts.
MAX_IMPOSSIBLE_SHARE = 0.25

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Telemetry:
    """Readings of GPU power. Arrays are (samples,), with NaN where a log does not say.

    Attributes:
        formats: The kinds of log that they came from.
        power_w: Each reading.
        utilisation: The highest of the GPU's measures of activity, in percent.
        limit_w: The power limit in force.
        min_limit_w: The lowest that the board accepts.
        gpu_number: Which GPU was read, counting from 0.
        product: Its position in `products`.
        products: The names that the logs give GPUs, which may be blank.
        skipped: Rows left out, counted by reason.
    """

    formats: list[str]
    power_w: np.ndarray
    utilisation: np.ndarray
    limit_w: np.ndarray
    min_limit_w: np.ndarray
    gpu_number: np.ndarray
    product: np.ndarray
    products: list[str]
    skipped: dict[str, int]

    @property
    def gpus(self) -> int:
        """The number of GPUs read."""
        return len(np.unique(self.gpu_number))

    @property
    def gpu_names(self) -> list[str]:
        """Their product names, where the logs have them."""
        return named_gpus(self.products)

    @property
    def gpu(self) -> str | None:
        """The catalogue's name for these GPUs, if they are all of one type in it."""
        return one_type(self.gpu_names)

    def busy(self, idle_w: float) -> np.ndarray:
        """Which readings are of a working GPU. `idle_w` is the catalogue's idle power."""
        surely = self.power_w > SURELY_BUSY_OVER_IDLE * idle_w
        active = self.utilisation > 0
        # A GPU that works and never shows any activity has a counter that is stuck.
        stuck = (np.bincount(self.gpu_number, surely) > 0) & (
            np.bincount(self.gpu_number, active) == 0
        )
        unknown = np.isnan(self.utilisation) | stuck[self.gpu_number]
        by_power = self.power_w > BUSY_OVER_IDLE * min(idle_w, self.power_w.min())
        return np.where(unknown, by_power, active | surely)


def read_telemetry(
    paths: Sequence[PathLike], columns: Sequence[str] | None = None, progress: Progress = None
) -> Telemetry:
    """Pools logs of nvidia-smi, rocm-smi, DCGM or Prometheus, such as one from each node.

    Args:
        paths: The logs. Each one's format is detected.
        columns: The logs' fields, in order. They replace any header.
        progress: Called with the share read of each large file.
    """
    formats, skipped, parts = set(), Counter[str](), []
    gpus: dict[Hashable, int] = {}
    products: dict[str, int] = {}
    for path in paths:
        name, table = _read_table(path, columns, progress)
        watts = _power_w(table)
        if not len(table):
            why = f" Skipped: {describe_skipped(+table.skipped)}." if +table.skipped else ""
            raise InputError(f"{path} holds no power reading.{why} Log with: {SMI_COMMAND}")
        percent, gpu = _utilisation(table), _gpu_numbers(table, gpus)
        # An idle GPU really does draw the same for hours.
        idle = np.where(np.isnan(percent), watts <= BUSY_OVER_IDLE * watts.min(), percent == 0)
        idle &= watts <= SURELY_BUSY_OVER_IDLE * watts.min()
        frozen = frozen_readings(gpu, watts) & ~idle
        limits_w = (_limit_w(table, kind) for kind in ("limit_w", "min_limit_w"))
        readings = watts, percent, *limits_w, gpu, _numbered(table.text("name"), products)
        parts.append([values[~frozen] for values in readings])
        formats.add(name)
        skipped += table.skipped + Counter({FROZEN: int(frozen.sum())})
    power_w, percent, limit_w, least_w, gpu, product = map(np.concatenate, zip(*parts, strict=True))
    pooled = power_w, percent, limit_w, least_w, gpu, product
    return Telemetry(sorted(formats), *pooled, list(products), dict(skipped))


def power_quantiles_w(power_w: np.ndarray) -> list[float]:
    """The value of `workload.gpu_power_quantiles_w`.

    Each is the middle of an equal share of the readings, so that one spike is not a job's power.
    """
    levels = (np.arange(QUANTILES) + 0.5) / QUANTILES
    return np.quantile(power_w, levels).round(1).clip(0.1).tolist()


def _read_table(
    path: PathLike, columns: Sequence[str] | None, progress: Progress
) -> tuple[str, Table]:
    with open_text(path, progress) as stream:
        if is_json(stream):
            return "Prometheus JSON", dcgm.read_query(stream, columns)
        if dcgm.is_exporter(stream):
            if columns:
                warnings.warn(
                    f"--columns has no effect on {path}: it names its metrics.", stacklevel=1
                )
            return "dcgm-exporter", dcgm.read_exporter(stream)
        if dmon.is_dmon(stream):
            return dmon.read_dmon(stream, columns)
        return read_nvidia_smi(stream, columns)


def _power_w(table: Table) -> np.ndarray:
    """Each row's power, from the first field that has it. Rows without any leave the table."""
    fields = power_fields(table.columns)
    by_field = np.array([as_watts(table.numbers(name, "W", unreadable=np.inf)) for name in fields])
    watts = by_field[np.isfinite(by_field).argmax(axis=0), np.arange(len(table))]
    good = np.isfinite(watts)
    impossible = np.isinf(by_field).any(axis=0) & ~good
    allowed = max(1, MAX_IMPOSSIBLE_SHARE * (good | impossible).sum()) if good.any() else 0
    if impossible.sum() > allowed:
        row = int(impossible.argmax())
        name = fields[np.isinf(by_field[:, row]).argmax()]
        # If the cells are no numbers, this says why.
        table.numbers(name, "W")
        raise table.fault(name, row, "is not one GPU's power. Give watts")
    table.drop(impossible, "impossible power reading")
    table.drop(~good[~impossible], "no power reading")
    return watts[good]


def _utilisation(table: Table) -> np.ndarray:
    percent = np.full(len(table), np.nan)
    for name in filter(is_activity, table.columns):
        percent = np.fmax(percent, as_percent(name, table.numbers(name, "%", unreadable=np.nan)))
    return percent


def _limit_w(table: Table, kind: str) -> np.ndarray:
    """The lowest of each row's limits of one kind."""
    lowest_w = np.full(len(table), np.nan)
    for name in table.columns:
        if limit_kind(name) == kind:
            watts = as_watts(table.numbers(name, "W", unreadable=np.nan))
            lowest_w = np.fmin(lowest_w, np.where((watts >= 1) & np.isfinite(watts), watts, np.nan))
    return lowest_w


def _gpu_numbers(table: Table, known: dict[Hashable, int]) -> np.ndarray:
    """Each row's GPU, by its place among the `known`, which gains the new ones."""
    if "uuid" not in table and "index" not in table:
        count = _rows_a_round(table)
        return _numbered(((table.path, row % count) for row in range(len(table))), known)

    @functools.cache
    def identity(uuid: str, host: str, index: str) -> Hashable:
        if is_missing(uuid):
            return host or table.path, index
        return uuid.lower().removeprefix("gpu-")

    return _numbered(map(identity, *map(table.text, ("uuid", "hostname", "index"))), known)


def _numbered(keys: Iterable[Key], known: dict[Key, int]) -> np.ndarray:
    return np.fromiter((known.setdefault(key, len(known)) for key in keys), np.int32)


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
