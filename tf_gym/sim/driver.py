"""The compiled side of `Simulator`."""

import functools
from collections.abc import Callable

import numpy as np

from tf_gym.compiled.jit import inner, kernel
from tf_gym.sim.averaged.contention import clear_use, leave
from tf_gym.sim.engine import Engine
from tf_gym.sim.meter import Meter, step_end_s, take_reading
from tf_gym.sim.records import GONE
from tf_gym.sim.state import World
from tf_gym.support.records import Table
from tf_gym.telemetry.commands import Commands
from tf_gym.workload.runs import JobRun, Piece

# What a driver can do. `EXCHANGE` drops the jobs that are gone and launches any runs. `CHANGE`
# also takes up changes to the other jobs' records, and works out everything afresh.
RESTART, EXCHANGE, CHANGE, APPLY, ADVANCE, ADVANCE_METERED = range(6)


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
        else:
            if operation == RESTART:
                engine.restart(w, seed)
            old_uses, was_cold = w.head.uses, w.head.cold
            for run in runs:
                engine.launch(w, run, pieces, random_phase)
            carry_crowds(w, old_uses)
            engine.reindex(w)
            if operation == EXCHANGE:
                w.head.cold = was_cold
            else:
                engine.refresh(w)

    return kernel(drive, engine)


@inner
def carry_crowds(w: World, old_uses: int) -> None:
    """Moves mean contention's last solution to where `reindex` is about to put each use."""
    kept = 0
    for j in range(w.head.jobs):
        job = w.job[j]
        for u in range(job.first_use, job.first_use + job.uses):
            if u >= old_uses:
                clear_use(w.use_crowd[u])
            w.head.unsolved |= u >= old_uses or job.phase == GONE
            if job.phase == GONE:
                leave(w.use_crowd[u], w.link_crowd[w.use[u].link])
            else:
                w.use_crowd[kept] = w.use_crowd[u]
                kept += 1
