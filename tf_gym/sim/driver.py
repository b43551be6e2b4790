"""The compiled side of `Simulator`."""

import functools
from collections.abc import Callable

import numpy as np

from tf_gym.compiled.jit import kernel
from tf_gym.sim.engine import Engine
from tf_gym.sim.indexing import relink
from tf_gym.sim.meter import Meter, step_end_s, take_reading
from tf_gym.sim.state import World
from tf_gym.support.records import Table
from tf_gym.telemetry.commands import Commands
from tf_gym.workload.runs import JobRun, Piece

# What a driver can do. `EXCHANGE` drops the jobs that are gone and launches any runs. `CHANGE`
# also takes up changes to the other jobs' records, and works out everything afresh. `CATCH_UP`
# does what an unwatched cluster has put off.
RESTART, EXCHANGE, CHANGE, APPLY, ADVANCE, ADVANCE_METERED, CATCH_UP = range(7)


@functools.cache
def driver(engine: Engine) -> Callable[..., None]:
    """One entry point for everything, because each would compile its own copy of the engine."""

    def drive(
        operation: int,
        buffer: np.ndarray,
        meter: np.ndarray,
        runs: Table[JobRun],
        pieces: Table[Piece],
        commands: np.ndarray,
        until_s: float,
        seed: int,
        random_phase: bool,
    ) -> None:
        w = World(buffer)
        if operation == APPLY:
            engine.apply(w, Commands(commands))
        elif operation == ADVANCE:
            engine.advance(w, max(until_s, w.head.now_s))
        elif operation == ADVANCE_METERED:
            m, going = Meter(meter), True
            while going:
                from_s, before_j = w.head.now_s, w.head.energy_j
                to_s = min(until_s, max(engine.steady_until_s(w), step_end_s(m)))
                engine.advance(w, max(to_s, from_s))
                take_reading(m, from_s, w.head.now_s, w.head.energy_j - before_j)
                going = w.head.now_s < until_s and not w.head.finished
        elif operation == CATCH_UP:
            engine.settle_all(w)
            if w.head.unlinked:
                relink(w)
        else:
            if operation == RESTART:
                engine.restart(w, seed)
            for run in runs:
                engine.launch(w, run, pieces, random_phase)
            if operation == EXCHANGE:
                engine.exchange(w)
            else:
                engine.reindex(w)
                engine.refresh(w)

    return kernel(drive, engine)
