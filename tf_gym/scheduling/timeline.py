"""The records of a history: who runs when, and where."""

from typing import NamedTuple

import numpy as np


class Timeline(NamedTuple):
    """Runs in order of start, without places. All arrays are (runs,)."""

    job: np.ndarray
    start_s: np.ndarray
    stop_s: np.ndarray

    def only(self, runs: np.ndarray | slice) -> "Timeline":
        """Some of its runs."""
        return Timeline(self.job[runs], self.start_s[runs], self.stop_s[runs])


class Moves(NamedTuple):
    """Who was moved when, in order of time. Both arrays are (moves,)."""

    job_id: np.ndarray
    time_s: np.ndarray

    def only(self, moves: np.ndarray | slice) -> "Moves":
        """Some of them."""
        return Moves(self.job_id[moves], self.time_s[moves])


class History(NamedTuple):
    """A timeline with places: run i holds `pieces[first_piece[i] : first_piece[i + 1]]`.

    Attributes:
        moved: Whether each run carries on one of the same job that stops as it starts, (runs,).
        move_stall_s: For how long such a run does no work at first.
    """

    jobs: np.ndarray
    timeline: Timeline
    first_piece: np.ndarray
    pieces: np.ndarray
    moved: np.ndarray
    move_stall_s: float = 0.0

    def moves(self) -> Moves:
        """Those of its runs that began with a move."""
        moved = self.timeline.only(self.moved)
        return Moves(self.jobs["job_id"][moved.job], moved.start_s)


class UnderWay(NamedTuple):
    """Where a timeline's first runs already are, since all that came before `until_s` is settled.

    Attributes:
        first_piece, pieces: As a history's.
        ended: The same jobs' earlier runs.
        moves: Their moves so far.
    """

    until_s: float
    first_piece: np.ndarray
    pieces: np.ndarray
    ended: Timeline
    moves: Moves


def ranges(firsts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lays ranges of positions end to end. Returns their edges, (ranges + 1,), and all of them."""
    edges = np.concatenate([[0], counts.cumsum()])
    return edges, (firsts - edges[:-1]).repeat(counts) + np.arange(edges[-1])
