"""Stragglers, other traffic and jobs' idle phases: on-off spells of exponential length."""

import math

from tf_gym.compiled.jit import inline, inner
from tf_gym.sim import draws
from tf_gym.sim.paces import STALE
from tf_gym.sim.records import SimJob
from tf_gym.sim.sensors import other_bytes
from tf_gym.sim.site_cap import redraw_cap
from tf_gym.sim.state import World


@inner
def start_spells(w: World) -> None:
    """Draws every link's state from its long-run distribution."""
    for index in range(len(w.link)):
        link = w.link[index]
        link.flips, link.metered_s = 0, w.head.now_s
        link.other_bytes = link.job_bytes = 0.0
        start = draws.uniform(draws.keyed(w.head.seed, draws.SPELL_START, link.key, 0))
        _begin(w, index, start < link.spell_share, w.head.now_s)


@inner
def flip_spell(w: World, index: int) -> None:
    """Ends a link's spell or its calm, and draws the next from when that was due."""
    link = w.link[index]
    link.other_bytes, link.metered_s = other_bytes(link, w.head.now_s), w.head.now_s
    link.flips += 1
    _begin(w, index, not link.in_spell, link.flip_s)


@inner
def draw_flip(w: World, index: int, from_s: float) -> None:
    """Draws when a link's present state ends. Spells have no memory, so it may be drawn again."""
    link = w.link[index]
    link.flip_s = math.inf
    if 0 < link.spell_share < 1:
        mean_s = link.spell_mean_s * (1.0 if link.in_spell else 1.0 / link.spell_share - 1.0)
        bits = draws.keyed(w.head.seed, draws.SPELL_LENGTH, link.key, link.flips)
        link.flip_s = from_s + mean_s * draws.exponential(bits)


@inline
def _begin(w: World, index: int, in_spell: bool, from_s: float) -> None:
    link = w.link[index]
    drawn = draws.uniform(draws.keyed(w.head.seed, draws.SPELL_STRENGTH, link.key, link.flips))
    link.in_spell = in_spell
    link.strength = in_spell * (link.spell_low + drawn * (link.spell_high - link.spell_low))
    link.capacity = link.bytes_per_s * (1.0 - link.strength * (index >= len(w.node)))
    draw_flip(w, index, from_s)


@inner
def start_rests(w: World, job: SimJob) -> None:
    """Draws whether a job that does not always use its GPUs begins in an idle phase."""
    job.flips, job.flip_s = 0, math.inf
    drawn = draws.uniform(draws.keyed(w.head.seed, draws.REST, job.job_id, -1))
    job.resting = drawn > job.active_share
    if 0 < job.active_share < 1:
        job.flip_s = w.head.now_s + _phase_s(w, job)


@inner
def flip_rests(w: World, job: SimJob, until_s: float) -> None:
    """Moves a job through the phases that end by then. Its pace must then be worked out again."""
    while job.flip_s <= until_s:
        job.flips += 1
        job.resting = not job.resting
        job.flip_s += _phase_s(w, job)
    for s in range(job.first_slot, job.first_slot + job.nodes):
        w.slot[s].limit_w = STALE


@inner
def redraw(w: World, seed: int) -> None:
    """Draws again, from another seed, when each link flips and each job next rests or wakes.

    A fork gives the jobs new `stop_s` first, and those are taken up too.
    """
    w.head.seed, w.head.next_stop_s = seed, math.inf
    redraw_cap(w)
    for j in range(w.head.jobs):
        w.head.next_stop_s = min(w.head.next_stop_s, w.job[j].stop_s)
        if w.job[j].flip_s < math.inf:
            w.job[j].flip_s = w.head.now_s + _phase_s(w, w.job[j])
    for index in range(len(w.link)):
        draw_flip(w, index, w.head.now_s)


@inline
def _phase_s(w: World, job: SimJob) -> float:
    share = 1.0 - job.active_share if job.resting else job.active_share
    bits = draws.keyed(w.head.seed, draws.REST, job.job_id, job.flips)
    return share * w.head.phase_cycle_s * draws.exponential(bits)
