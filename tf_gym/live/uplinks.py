"""Uplinks' byte counters, from files or from a Prometheus exporter. No step waits for them."""

import http.client
import time
import urllib.request
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Literal, Protocol, Self

from prometheus_client.parser import text_string_to_metric_families
from pydantic import Field, model_validator

from tf_gym.cluster.fabric import build_fabric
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
        self._pool = ThreadPoolExecutor(16, "uplinks")
        self._reading: dict[str, Future[tuple[list[float], float]]] = {}
        self._last: dict[str, tuple[list[float], float]] = {}
        self._rates: dict[str, list[float]] = {}

    def start(self) -> None:
        for source in self._sources.keys() - self._reading.keys():
            if (
                source not in self._last
                or time.monotonic() - self._last[source][1] >= self._every_s
            ):
                self._reading[source] = self._pool.submit(self._read, source)

    def bytes_per_s(self, wait_s: float) -> dict[int, float]:
        wait(self._reading.values(), wait_s)
        for source in [source for source, future in self._reading.items() if future.done()]:
            self._take(source, self._reading.pop(source))
        totals: dict[int, float] = defaultdict(float)
        partial = set()
        for source, counters in self._sources.items():
            for index, counter in enumerate(counters):
                if source in self._rates:
                    totals[self._numbers[counter.uplink]] += self._rates[source][index]
                else:
                    partial.add(self._numbers[counter.uplink])
        return {
            n: rate for n, rate in totals.items() if n not in partial and rate < _MAX_BYTES_PER_S
        }

    def close(self) -> None:
        """Starts no more readings."""
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _take(self, source: str, reading: Future[tuple[list[float], float]]) -> None:
        before = self._last.pop(source, None)
        self._rates.pop(source, None)
        try:
            counts, at_s = self._last[source] = reading.result()
        except (OSError, ValueError, http.client.HTTPException) as error:
            self._warn(f"Cannot read {source}, so no other traffic is seen there: {error}")
            return
        if before:
            sent = [now - then for now, then in zip(counts, before[0], strict=True)]
            # A counter that has fallen was reset, or has wrapped.
            if all(size >= 0 for size in sent):
                self._rates[source] = [size / max(at_s - before[1], 1e-3) for size in sent]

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
