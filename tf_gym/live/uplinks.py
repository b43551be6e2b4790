"""Uplinks' byte counters, from files or from a Prometheus exporter. No step waits for them."""

import http.client
import math
import threading
import time
import urllib.request
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Literal, Protocol, Self

from prometheus_client.parser import text_string_to_metric_families
from pydantic import Field, model_validator

from tf_gym.cluster.fabric import build_fabric
from tf_gym.live.rates import Rate
from tf_gym.scenario.base import Settings
from tf_gym.scenario.cluster import Cluster
from tf_gym.scenario.loading import fold_case, read_toml
from tf_gym.support.errors import unknown

_MAX_PAGE_BYTES = 2**24
_TIMEOUT_S = 10
_MAX_BYTES_PER_S = 1e15


class Uplinks(Protocol):
    """What the controller asks of them."""

    def start(self) -> None:
        """Begins a reading."""

    def bytes_per_s(self, wait_s: float) -> dict[int, float]:
        """The latest rates, by uplink: racks first, then pods. An unknown one is left out."""

    def ages_s(self) -> dict[int, tuple[float, float]]:
        """For each rate that is not the last step's: how long ago its window began, and ended."""


class _Counter(Settings):
    uplink: str
    source: str = Field(min_length=1)
    metric: str | None = Field(default=None, min_length=1)
    labels: dict[str, str] = Field(default_factory=dict)
    unit_bytes: float = Field(default=1, gt=0, le=1e12)

    @model_validator(mode="after")
    def _known_source(self) -> Self:
        if "://" in self.source and not _is_url(self.source):
            raise ValueError("source must be a file, or an http or https address.")
        if self.metric is None and (self.labels or _is_url(self.source)):
            raise ValueError("Name the metric to read.")
        return self


class _CounterFile(Settings):
    format_version: Literal[1] = 1
    every_s: float = Field(default=0, ge=0, le=3600)
    counters: tuple[_Counter, ...] = ()


def uplink_names(cluster: Cluster) -> list[str]:
    """Each rack's own name or else `rackN`, and then `podN`."""
    racks = [rack.name or f"rack{index}" for index, rack in enumerate(cluster.layout)]
    return racks + [f"pod{index}" for index in range(build_fabric(cluster).pods)]


class Counters:
    """The counters that a TOML file lists. Those of one uplink add up.

    Args:
        path: The file, or None for no counters.
        cluster: Names the uplinks.
        warn: Is told of each source that cannot be read.
    """

    def __init__(self, path: Path | None, cluster: Cluster, warn: Callable[[str], None]) -> None:
        values = fold_case(read_toml(path), _CounterFile) if path else {}
        listed, names = (
            _CounterFile.parse(values, f"list of counters {path}"),
            uplink_names(cluster),
        )
        if path and not listed.counters:
            warn(f"{path} lists no counters, so no other traffic is seen. Add [[counters]] to it.")
        self._every_s, self._warn = listed.every_s, warn
        self._folder = path.parent if path else Path()
        self._sources: dict[str, list[_Counter]] = defaultdict(list)
        for counter in listed.counters:
            if counter.uplink not in names:
                raise unknown("uplink", counter.uplink, names)
            self._sources[counter.source].append(counter)
        self._numbers = {name: number for number, name in enumerate(names)}
        self._reading: dict[str, Future[tuple[list[float], float]]] = {}
        self._began_s: dict[str, float] = {}
        self._rates = {source: [Rate() for _ in own] for source, own in self._sources.items()}
        self._fresh: set[str] = set()
        # By source: the times of its last two readings.
        self._read_s: dict[str, tuple[float, float]] = {}

    def start(self) -> None:
        for source in self._sources.keys() - self._reading.keys():
            if time.monotonic() - self._began_s.get(source, -math.inf) >= self._every_s:
                self._began_s[source], self._reading[source] = time.monotonic(), Future()
                # A pool's threads would keep the process from ending while a source hangs.
                work = source, self._reading[source]
                threading.Thread(target=self._read_into, args=work, daemon=True).start()

    def bytes_per_s(self, wait_s: float) -> dict[int, float]:
        wait(self._reading.values(), wait_s)
        self._fresh = {source for source, future in self._reading.items() if future.done()}
        for source in self._fresh:
            self._take(source, self._reading.pop(source))
        totals: dict[int, float] = defaultdict(float)
        for uplink, _, rate in self._each():
            # A port that has yet to count a byte adds nothing to its uplink's others.
            totals[uplink] += math.nan if rate.is_new else rate.per_s or 0.0
        known = {uplink for uplink, _, rate in self._each() if rate.per_s is not None}
        return {n: rate for n, rate in totals.items() if n in known and rate < _MAX_BYTES_PER_S}

    def ages_s(self) -> dict[int, tuple[float, float]]:
        now_s, ages_s = time.monotonic(), {}
        for uplink, source, rate in self._each():
            is_current = source in self._fresh and not self._every_s
            if window_s := rate.window_s or (not is_current and self._read_s.get(source)):
                ages_s[uplink] = max(0, now_s - window_s[0]), max(0, now_s - window_s[1])
        return ages_s

    def close(self) -> None:
        """Starts no more readings."""
        self._sources.clear()

    def _each(self) -> Iterator[tuple[int, str, Rate]]:
        for source, counters in self._sources.items():
            for counter, rate in zip(counters, self._rates[source], strict=True):
                yield self._numbers[counter.uplink], source, rate

    def _take(self, source: str, reading: Future[tuple[list[float], float]]) -> None:
        rates = self._rates[source]
        counts: Sequence[float | None] = [None] * len(rates)
        try:
            counts, at_s = reading.result()
        except (OSError, ValueError, http.client.HTTPException) as error:
            self._warn(f"Cannot read {source}, so no other traffic is seen there: {error}")
            at_s = time.monotonic()
        self._read_s[source] = self._read_s.get(source, (at_s, at_s))[1], at_s
        for rate, count in zip(rates, counts, strict=True):
            rate.add(count, at_s)

    def _read_into(self, source: str, reading: Future[tuple[list[float], float]]) -> None:
        try:
            reading.set_result(self._read(source))
        except Exception as error:
            reading.set_exception(error)

    def _read(self, source: str) -> tuple[list[float], float]:
        with (
            urllib.request.urlopen(source, timeout=_TIMEOUT_S)
            if _is_url(source)
            else (self._folder / source).open("rb")
        ) as page:
            text = page.read(_MAX_PAGE_BYTES).decode("utf-8-sig", "replace")
        at_s = time.monotonic()
        return [
            _count(counter, text) * counter.unit_bytes for counter in self._sources[source]
        ], at_s


def _is_url(source: str) -> bool:
    return source.startswith(("http://", "https://"))


def _count(counter: _Counter, text: str) -> float:
    if counter.metric is None:
        return float(text[:64])
    # An exporter's page is long, and the parser is slow.
    lines = "\n".join(line for line in text.splitlines() if line.startswith(counter.metric))
    values = [
        sample.value
        for family in text_string_to_metric_families(lines + "\n")
        for sample in family.samples
        if sample.name == counter.metric and counter.labels.items() <= sample.labels.items()
    ]
    if not values:
        raise ValueError(f"it has no {counter.metric} with the labels {counter.labels}")
    return sum(values)
