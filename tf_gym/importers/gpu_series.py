"""From labelled series, a metric each, to a row for each GPU at each moment."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tf_gym.importers.cells import is_missing
from tf_gym.importers.columns import TEXT, Table
from tf_gym.importers.gpu_fields import as_percent, as_watts, limit_kind, power_rank
from tf_gym.importers.tables import check_row_count
from tf_gym.support.errors import InputError

# Activity that is read further than this from any power reading belongs to none.
_SAME_MOMENT_S = 5.0


class Series(NamedTuple):
    """A metric with its labels.

    Attributes:
        rank: Its place among the power fields, or None for a metric of activity or a limit.
        gpu: The labels that stay with the GPU whatever runs on it: UUID, number and host.
        instance: The MIG instance, or empty text.
        labels: All of them.
    """

    metric: str
    rank: int | None
    gpu: tuple[str, str, str]
    model: str
    instance: str
    labels: str

    @classmethod
    def of(cls, metric: str, labels: Mapping[str, str]) -> "Series":
        """The series that a metric's name and labels describe."""
        known = {name.lower(): value for name, value in labels.items() if not is_missing(value)}
        host = known.get("hostname") or known.get("instance") or known.get("node", "")
        # In Kubernetes the host's label is the exporter's pod, which can change.
        uuid = known.get("uuid", "")
        gpu = (uuid, "", "") if uuid else ("", known.get("gpu", ""), host)
        about = known.get("modelname", ""), known.get("gpu_i_id", ""), str(sorted(known.items()))
        return cls(metric.lower(), power_rank(metric), gpu, *about)


@dataclass
class _Scrape:
    """What a log without timestamps has so far said of one GPU in its latest scrape."""

    number: int = 0
    announced: int = 0
    last_metric: str = ""
    seen: set[Series] = field(default_factory=set)
    values: dict[tuple[str, str], float] = field(default_factory=dict)

    def enter(self, series: Series, value: float, announced: int) -> int:
        """Takes in a reading, and returns the number of the scrape that it is part of."""
        # Each pod that shares a GPU repeats its power. So other labels alone start no new scrape,
        # but another value does. Activity can differ by pod, so it must also have been interrupted.
        key = series.metric, series.instance
        changed = abs(self.values.get(key, value) - value) > 0
        changed &= series.rank is not None or self.last_metric != series.metric
        if changed or series in self.seen or announced != self.announced:
            self.number, self.seen, self.values = self.number + 1, set(), {}
        self.announced, self.last_metric, self.values[key] = announced, series.metric, value
        self.seen.add(series)
        return self.number


class Readings:
    """Collects readings of power, activity and limits, in any order, and pairs them."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._gpus: dict[tuple[str, str, str], int] = {}
        self._models: dict[int, str] = {}
        self._scrapes: dict[int, _Scrape] = defaultdict(_Scrape)
        self._metrics: set[str] = set()
        self._announced = 0
        # Rows of a GPU, a time, a value, a rank and a line; and by metric, of the first three.
        self._power = array("d")
        self._others: dict[str, array[float]] = defaultdict(lambda: array("d"))

    def announce(self, metric: str) -> None:
        """Notes a HELP or TYPE line. One for a metric that has had values starts a new scrape."""
        if metric.lower() in self._metrics:
            self._announced += 1
            self._metrics.clear()

    def add(self, series: Series, line: int, time_s: float | None, value: float) -> None:
        """Takes in one reading."""
        gpu = self._gpus.setdefault(series.gpu, len(self._gpus))
        if series.model:
            self._models[gpu] = series.model
        self._metrics.add(series.metric)
        if time_s is None or not abs(time_s) < 1e18:
            time_s = 4 * _SAME_MOMENT_S * self._scrapes[gpu].enter(series, value, self._announced)
        if series.rank is not None:
            self._power.extend((gpu, time_s, value, series.rank, line))
            check_row_count(self._path, len(self._power) // 5)
        else:
            # A GPU that is split into MIG instances reports a utilisation of 0 however busy.
            unknown = series.instance and value == 0 and "gpu_util" in series.metric
            self._others[series.metric].extend((gpu, time_s, math.nan if unknown else value))

    def table(self, skipped: Counter[str], remedy: str) -> Table:
        """The samples, as a log of nvidia-smi would hold them."""
        if not self._power:
            raise InputError(
                f"{self._path} has no DCGM_FI_DEV_POWER_USAGE or DCGM_FI_DEV_BOARD_POWER_WATTS. "
                f"{remedy}"
            )
        rows = np.array(self._power).reshape(-1, 5)
        gpu, time_s, value, rank, _ = rows.T
        # The best reading of each GPU and moment comes first.
        rows = rows[np.lexsort((rank, ~np.isfinite(as_watts(value)), time_s, gpu))]
        again = (np.diff(rows[:, [0, 1, 3]], axis=0) == 0).T
        skipped["same GPU again in one scrape"] += int(again.all(axis=0).sum())
        gpu, time_s, value, _, line = rows[np.append(True, ~again[:2].all(axis=0))].T
        order = np.lexsort((time_s, line))
        about = [(*key, self._models.get(number, "")) for key, number in self._gpus.items()]
        labels = np.array(about, TEXT).T
        names = ("uuid", "index", "hostname", "name")
        columns = {name: labels[at][gpu[order].astype(int)] for at, name in enumerate(names)}
        columns["power.draw"] = value[order].astype(TEXT)
        percent = np.full(len(gpu), np.nan)
        for metric in self._others:
            if limit_kind(metric):
                columns[metric] = self._highest_at(metric, gpu, time_s)[order].astype(TEXT)
            else:
                percent = np.fmax(percent, self._highest_at(metric, gpu, time_s))
        columns["utilization.gpu"] = percent[order].astype(TEXT)
        titles = {"power.draw": "the power"}
        return Table(self._path, columns, titles, line[order].astype(int), skipped, " ")

    def _highest_at(self, metric: str, gpu: np.ndarray, time_s: np.ndarray) -> np.ndarray:
        """A metric's highest value at each sample. Samples are sorted by GPU, then by time."""
        its_gpu, its_time_s, values = np.array(self._others[metric]).reshape(-1, 3).T
        values = values if limit_kind(metric) else as_percent(metric, values)
        # Complex numbers sort by their real part, then by their imaginary part.
        after = np.searchsorted(gpu + 1j * time_s, its_gpu + 1j * its_time_s)
        near = np.stack([after - 1, after]).clip(0, len(gpu) - 1)
        gap_s = np.where(gpu[near] == its_gpu, abs(time_s[near] - its_time_s), np.inf)
        nearest = near[gap_s.argmin(axis=0), np.arange(len(values))]
        close = gap_s.min(axis=0) <= _SAME_MOMENT_S
        highest = np.full(len(gpu), np.nan)
        np.fmax.at(highest, nearest[close], values[close])
        return highest
