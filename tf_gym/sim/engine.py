"""What an engine is: a module of compiled functions that move a `World` through time."""

from collections.abc import Hashable
from typing import Protocol

from tf_gym.sim.state import World
from tf_gym.support.records import Table
from tf_gym.telemetry.commands import Commands
from tf_gym.workload.runs import JobRun, Piece


class Engine(Hashable, Protocol):
    """Such as `tf_gym.sim.exact`. All engines share the records and the sensors."""

    __name__: str
    NAME: str

    def restart(self, w: World, seed: int) -> None:
        """Empties the cluster and sets the clock to 0. `reindex` follows."""

    def launch(self, w: World, run: JobRun, pieces: Table[Piece], random_phase: bool) -> None:
        """Appends a job. `reindex` follows."""

    def reindex(self, w: World) -> None:
        """Drops the jobs that are `GONE`, and rebuilds all that depends on who runs where."""

    def exchange(self, w: World) -> None:
        """As `reindex`, when nothing has changed but which jobs run."""

    def refresh(self, w: World) -> None:
        """Takes up a change that was made to jobs' records from outside."""

    def retune(self, w: World, j: int) -> None:
        """As `refresh`, for a change to job `j` alone."""

    def reseed(self, w: World, seed: int) -> None:
        """Draws the disturbances to come again, and leaves the present as it is."""

    def apply(self, w: World, commands: Commands) -> None:
        """Sets about what is asked."""

    def steady_until_s(self, w: World) -> float:
        """Until when the cluster's power is sure to stay as it is. It may be the present."""

    def advance(self, w: World, until_s: float) -> None:
        """Runs until then, or until a job is `DONE`, and then settles unless `unwatched`."""

    def settle_all(self, w: World) -> None:
        """Brings totals and counters up to date."""
