"""Power limits that can always be undone: what was found is on disk before anything changes."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tf_gym.live.gpus import GpuError, Gpus
from tf_gym.live.journal import Entry, Journal
from tf_gym.support.errors import InputError
from tf_gym.telemetry.messages import GpuReport


class Bounds(NamedTuple):
    """What the administrator allows."""

    min_w: float
    max_w: float = math.inf


class Limits:
    """One node's. The caller holds the journal's lock.

    Args:
        gpus: The GPUs.
        folder: Holds the journal. Whatever that lists is still held, until it is restored.
        bounds: None allows no change but restoring.
        log: Is told of each GPU that fails, and of a journal that cannot be written.
        beneath: The journal of an agent that may have lowered the same GPUs further.
    """

    def __init__(
        self,
        gpus: Gpus,
        folder: Path,
        bounds: Bounds | None,
        log: Callable[[str], None],
        beneath: Journal | None = None,
    ) -> None:
        self._gpus, self._journal, self._bounds, self._log = gpus, Journal(folder), bounds, log
        self._entries = self._journal.read()
        self._above: dict[str, Entry] = {}
        # Whatever is wrong with another's journal must not keep these limits from returning.
        with suppress(InputError):
            self._above = beneath.read() if beneath else {}
        self._faults: dict[str, str] = {}

    @property
    def held(self) -> set[str]:
        """The GPUs that may not be as they were found."""
        return set(self._entries)

    def held_for(self, job: str) -> set[str]:
        """Those of them that were set for a Slurm job."""
        return {uuid for uuid, entry in self._entries.items() if entry.job == job}

    def allowed_w(self, gpu: GpuReport) -> tuple[float, float] | None:
        """What may be asked of a GPU: never more than was found, so a site's own cap stands."""
        if self._bounds is None or gpu.bounds_w is None:
            return None
        try:
            found_w = self._own_limit_mw(gpu.uuid) / 1e3
        except GpuError:
            return None
        low_w = max(self._bounds.min_w, gpu.bounds_w[0])
        high_w = min(self._bounds.max_w, gpu.bounds_w[1], found_w)
        return (low_w, high_w) if low_w <= high_w else None

    def hold(self, limits_w: Mapping[str, float]) -> None:
        """Sets limits that `allowed_w` allows, and restores every other GPU."""
        self.restore(self.held - set(limits_w))
        self.add(limits_w)

    def add(self, limits_w: Mapping[str, float], job: str | None = None) -> None:
        """Sets limits that `allowed_w` allows, perhaps for one Slurm job."""
        for uuid, limit_w in limits_w.items():
            try:
                self._set(uuid, round(1e3 * limit_w), job)
            except (GpuError, InputError) as error:
                self._note(uuid, f"Cannot set a limit. {error}")
                # An older limit of ours would otherwise stay for as long as the job runs.
                self.restore({uuid})

    def restore(self, uuids: set[str] | None = None) -> None:
        """Puts back what was found, on all by default. A GPU that fails stays in the journal.

        Nothing is written or logged until every GPU has been tried, since either may fail.
        """
        before, faults = self.held, {}
        for uuid in before if uuids is None else uuids & before:
            try:
                if (found_mw := self._own_limit_mw(uuid)) != self._now_mw(uuid):
                    self._gpus.set_limit_mw(uuid, found_mw)
                del self._entries[uuid]
            except GpuError as error:
                faults[uuid] = f"Cannot restore a limit. {error}"
        try:
            if self.held != before:
                self._journal.write(self._entries)
        except InputError as error:
            faults["journal"] = f"{error} Limits are restored all the same."
        for key, fault in faults.items():
            self._note(key, fault)

    def _now_mw(self, uuid: str) -> int:
        """The limit in force, or the one that the agent above us found and will put back."""
        now_mw = self._gpus.limit_mw(uuid)
        return self._above[uuid].found_under(now_mw) if uuid in self._above else now_mw

    def _own_limit_mw(self, uuid: str) -> int:
        """The limit that a GPU would have without us."""
        now_mw = self._now_mw(uuid)
        return self._entries[uuid].found_under(now_mw) if uuid in self._entries else now_mw

    def _set(self, uuid: str, limit_mw: int, job: str | None) -> None:
        found_mw, now_mw = self._own_limit_mw(uuid), self._now_mw(uuid)
        limit_mw = min(limit_mw, found_mw)
        if limit_mw == now_mw:
            return
        # The change may fail or show late, so the limit in force and the last request count too.
        asked_mw = self._entries[uuid].ours_mw[-1:] if uuid in self._entries else []
        ours_mw = [now_mw, *asked_mw, limit_mw]
        self._entries[uuid] = Entry(found_mw=found_mw, ours_mw=ours_mw, job=job)
        self._journal.write(self._entries)
        self._gpus.set_limit_mw(uuid, limit_mw)
        self._faults.pop(uuid, None)

    def _note(self, uuid: str, fault: str) -> None:
        if self._faults.get(uuid) != fault:
            self._faults[uuid] = fault
            self._log(fault)
