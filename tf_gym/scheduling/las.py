"""Tiresias's queue: least attained service in two dimensions, GPUs times seconds (2D-LAS).

In a priority level, the jobs that ran at the last decision come first, then those that waited, then
those that have joined it since. Each is a circular list, whose head is an extra entry after the
last job's. Those that waited have a list for each size, so that a decision finds the few that fit
without visiting the rest.
"""

from typing import NamedTuple

import numpy as np

from tf_gym.compiled.jit import inline, inner, kernel
from tf_gym.compiled.tables import copy_record
from tf_gym.scenario.scheduling import Scheduling
from tf_gym.scheduling.timers import earliest, new_timers, set_timer
from tf_gym.support.records import Flag, Int32, Record, Table

# A level's lists. That of the waiting jobs of the k-th size is `_WAITING + k`.
_RUNNING, _JOINED, _WAITING = range(3)


class Entry(Record):
    """One job, or the head of a list."""

    gpus: int  # A head has the sum over its list.
    ticket: int  # A level's waiting jobs are in the order of these, whatever their sizes.
    size: Int32  # The position of `gpus` in `sizes`.
    level: Int32
    head: Int32  # Its list's,
    before: Int32  # and its neighbours there.
    after: Int32
    running: Flag
    preempted: Flag  # Whether it ever was.
    since_s: float  # When the next two were last brought up to date.
    ran_s: float  # Since it was last in the top level with no service.
    waited_s: float


class QueueTotals(Record):
    """The whole queue."""

    capacity: int  # The cluster's GPUs,
    demand: int  # and those that the queued jobs ask for.
    waiting: int  # Jobs.
    changes: int  # How much of `changed` is in use.
    tickets: int  # How many have been given out.
    promote_ratio: float
    restart_s: float


class Queue(NamedTuple):
    """The queue's state.

    Attributes:
        entries: One for each job, then each level's heads.
        totals: One record.
        limits_gpu_s: The service at which a job leaves each level.
        sizes: The jobs' distinct sizes, ascending.
        timers: When each job is next demoted or promoted.
        changed: The jobs that the last `decide` started or preempted.
    """

    entries: Table[Entry]
    totals: Table[QueueTotals]
    limits_gpu_s: np.ndarray
    sizes: np.ndarray
    timers: np.ndarray
    changed: np.ndarray


def new_queue(gpus: np.ndarray, capacity: int, settings: Scheduling, restart_s: float) -> Queue:
    """An empty queue for jobs of these sizes, (jobs,), on `capacity` GPUs.

    The first `restart_s` of a resumed run do not count as service. If they did, large jobs could
    demote and preempt each other for ever without making progress.
    """
    limits_gpu_s = np.array([*settings.queue_thresholds_gpu_s, np.inf])
    (sizes,) = np.bincount(gpus).nonzero()
    entries = np.zeros(len(gpus) + len(limits_gpu_s) * (_WAITING + len(sizes)), Entry.dtype)
    entries["gpus"][: len(gpus)], entries["size"][: len(gpus)] = gpus, sizes.searchsorted(gpus)
    entries["before"] = entries["after"] = np.arange(len(entries))
    totals = np.zeros(1, QueueTotals.dtype)
    totals["capacity"], totals["restart_s"] = capacity, restart_s
    totals["promote_ratio"] = settings.promote_ratio or np.inf
    return Queue(entries, totals, limits_gpu_s, sizes, new_timers(len(gpus)), np.empty_like(gpus))


@inner
def carry_over(old: Queue, new: Queue, position: np.ndarray) -> None:
    """Gives an empty queue all that another holds. The other's job j is its job `position[j]`."""
    copy_record(old.totals[0], new.totals[0])
    for level in range(len(old.limits_gpu_s)):
        for which in range(_WAITING + len(old.sizes)):
            head = _head(old, level, which)
            job = old.entries[head].after
            while job != head:
                entry = new.entries[position[job]]
                size = entry.size
                copy_record(old.entries[job], entry)
                entry.size = size
                kind = which if which < _WAITING else _WAITING + size
                _append(new.entries, position[job], _head(new, level, kind))
                _wind_timer(new, position[job])
                job = old.entries[job].after


@kernel
def submit(queue: Queue, job: int) -> None:
    """Puts a job at the tail of the top level."""
    _append(queue.entries, job, _head(queue, 0, _JOINED))
    queue.totals[0].demand += queue.entries[job].gpus
    queue.totals[0].waiting += 1


@kernel
def finish(queue: Queue, job: int) -> None:
    """Takes a running job out."""
    _unlink(queue.entries, job)
    queue.totals[0].demand -= queue.entries[job].gpus
    set_timer(queue.timers, job, np.inf)


@kernel
def decide(queue: Queue, now_s: float) -> int:
    """Treats all GPUs as free and admits, in order of priority, each job that fits.

    Returns:
        How many jobs started or were preempted. They are first in `queue.changed`.
    """
    entries, totals = queue.entries, queue.totals[0]
    while queue.timers[1] <= now_s:
        _change_level(queue, earliest(queue.timers), now_s)
    totals.changes = 0
    if totals.demand > totals.capacity or totals.waiting > 0:
        free = totals.capacity
        for level in range(len(queue.limits_gpu_s)):
            free = _admit(queue, level, free)
    for job in queue.changed[: totals.changes]:
        entry = entries[job]
        _tally(entry, now_s)
        entry.preempted |= entry.running
        totals.waiting += 1 if entry.running else -1
        entry.running = not entry.running
        entry.since_s += totals.restart_s * (entry.running and entry.preempted)
        _wind_timer(queue, job)
    return totals.changes


@inner
def _admit(queue: Queue, level: int, free: int) -> int:
    """Lists who in a level must start or stop. Returns the GPUs that it leaves free."""
    entries, totals = queue.entries, queue.totals[0]
    running, joined = _head(queue, level, _RUNNING), _head(queue, level, _JOINED)
    free = _keep_running(queue, level, free)
    while True:
        job = _first_waiting(queue, level, free)
        if job < 0:
            break
        free -= entries[job].gpus
        _unlink(entries, job)
        _append(entries, job, running)
        _list_change(queue, job)
    while entries[joined].after != joined:
        job = entries[joined].after
        entry = entries[job]
        fits = entry.gpus <= free
        free -= entry.gpus * fits
        totals.tickets += 1
        entry.ticket = totals.tickets
        _unlink(entries, job)
        _append(entries, job, running if fits else _head(queue, level, _WAITING + entry.size))
        if fits != entry.running:
            _list_change(queue, job)
    return free


@inline
def _keep_running(queue: Queue, level: int, free: int) -> int:
    """`_admit` for a level's running jobs. Those that no longer fit become the first to wait."""
    entries, totals, head = queue.entries, queue.totals[0], _head(queue, level, _RUNNING)
    # All fit up to some job, which is found from the tail.
    job, free, first = head, free - entries[head].gpus, totals.changes
    while free < 0:
        job = entries[job].before
        free += entries[job].gpus
    while job != head:
        if entries[job].gpus <= free:
            free -= entries[job].gpus
        else:
            _list_change(queue, job)
        job = entries[job].after
    for job in queue.changed[first : totals.changes][::-1]:
        waiting = _head(queue, level, _WAITING + entries[job].size)
        totals.tickets += 1
        entries[job].ticket = -totals.tickets
        _unlink(entries, job)
        _link(entries, job, waiting, entries[waiting].after)
    return free


@inline
def _first_waiting(queue: Queue, level: int, free: int) -> int:
    """The first of a level's waiting jobs that fits, or −1."""
    entries, first = queue.entries, -1
    for size in range(len(queue.sizes)):
        if queue.sizes[size] > free:
            break
        head = _head(queue, level, _WAITING + size)
        job = entries[head].after
        if job != head and (first < 0 or entries[job].ticket < entries[first].ticket):
            first = job
    return first


@inline
def _list_change(queue: Queue, job: int) -> None:
    queue.changed[queue.totals[0].changes] = job
    queue.totals[0].changes += 1


@inner
def _change_level(queue: Queue, job: int, now_s: float) -> None:
    """Demotes a running job, or promotes a waiting one."""
    entry = queue.entries[job]
    _tally(entry, now_s)
    if entry.running:
        entry.level += 1
    else:
        entry.level, entry.ran_s, entry.waited_s = 0, 0.0, 0.0
    _unlink(queue.entries, job)
    _append(queue.entries, job, _head(queue, entry.level, _JOINED))
    _wind_timer(queue, job)


@inner
def _tally(entry: Entry, now_s: float) -> None:
    if entry.running:
        entry.ran_s += max(0.0, now_s - entry.since_s)
    elif entry.ran_s > 0:
        entry.waited_s += now_s - entry.since_s
    entry.since_s = now_s


@inner
def _wind_timer(queue: Queue, job: int) -> None:
    entry, left_s = queue.entries[job], np.inf
    if entry.running:
        left_s = queue.limits_gpu_s[entry.level] / entry.gpus - entry.ran_s
    elif entry.level > 0:
        left_s = queue.totals[0].promote_ratio * entry.ran_s - entry.waited_s
    set_timer(queue.timers, job, entry.since_s + max(left_s, 0.0))


@inline
def _head(queue: Queue, level: int, which: int) -> int:
    return len(queue.changed) + level * (_WAITING + len(queue.sizes)) + which


@inline
def _unlink(entries: Table[Entry], job: int) -> None:
    entry = entries[job]
    entries[entry.before].after, entries[entry.after].before = entry.after, entry.before
    entries[entry.head].gpus -= entry.gpus


@inline
def _link(entries: Table[Entry], job: int, head: int, after: int) -> None:
    entry = entries[job]
    entry.head, entry.before, entry.after = head, entries[after].before, after
    entries[entry.before].after = entries[after].before = job
    entries[head].gpus += entry.gpus


@inline
def _append(entries: Table[Entry], job: int, head: int) -> None:
    _link(entries, job, head, head)
