"""Another future for an episode: all that its scheduler cannot know is drawn again."""

import numpy as np

from tf_gym.compiled.jit import kernel
from tf_gym.replays.pauses import feed_caps_for
from tf_gym.scheduler_env.episodes import Drawn, Episodes
from tf_gym.scheduler_env.state import Episode, new_episode
from tf_gym.scheduling.caps import Caps
from tf_gym.scheduling.dispatch_state import JobQueue
from tf_gym.scheduling.interface import Setup
from tf_gym.sim import averaged
from tf_gym.sim.records import GONE
from tf_gym.sim.state import World
from tf_gym.support.records import Byte, Table
from tf_gym.workload.days import DAY_S, LIMIT_SIGMA
from tf_gym.workload.episodes import span_s

# A job takes its duration from jobs of its own size, if so many of those could be it.
_ENOUGH_ALIKE = 30


def redraw(
    episodes: Episodes, drawn: Drawn, buffer: np.ndarray, seed: int | None
) -> tuple[Drawn, np.ndarray, np.random.Generator]:
    """The same moment in a new episode. Returns that, its buffer and a generator for later."""
    e, setup = Episode(buffer), drawn.setup
    q = JobQueue(e.queue)
    now_s, arrived = float(q.head["now_s"]), int(q.head["arrived"])
    # The same seed gives another future at another moment, or in another episode.
    rng = np.random.default_rng(None if seed is None else [seed, drawn.seed, q.head["passes"]])
    other = episodes.draw_unlike(drawn.seed, rng)
    known = setup.jobs[setup.jobs["submit_s"] <= now_s]
    unfinished = np.r_[q.present[: q.head["present"]], arrived : len(known)].astype(int)
    done_s = known["duration_s"] - _left_gpu_s(e)[: len(known)] / known["gpus"]
    for index in unfinished:
        drawn_s = _duration_s(other.setup.jobs, known[index], done_s[index], rng)
        known["duration_s"][index] = min(drawn_s, setup.scenario.workload.max_duration_s or np.inf)

    later = other.setup.jobs
    # Its days are turned, so that they begin at our time of day.
    later["submit_s"] += (other.setup.clock_s - setup.clock_s) % DAY_S
    later["submit_s"] %= span_s(setup.scenario)
    later = np.sort(later[later["submit_s"] > now_s], order="submit_s")
    later["job_id"] = known["job_id"].max() + 1 + np.arange(len(later))
    new = setup._replace(jobs=np.concatenate([known, later]))
    if setup.caps:
        new = new._replace(caps=_other_cuts(new, now_s, other.seed, rng))

    copied = new_episode(new, drawn.seed)
    more_gpu_s = (known["duration_s"] - setup.jobs["duration_s"][: len(known)]) * known["gpus"]
    _copy_past(e, Episode(copied), more_gpu_s[:arrived])
    _reseed(Episode(copied).world, other.seed)
    return drawn._replace(setup=new), copied, rng


def _left_gpu_s(e: Episode) -> np.ndarray:
    """Each job's work still to do now, without any restart."""
    # Settling the episode itself would change its rounding.
    _settle(world := np.array(e.world))
    w, left_gpu_s = World(world), e.account["left_gpu_s"]
    jobs = w.job[: w.head["jobs"]]
    undone_gpu_s = np.where(e.account["runs"] > 0, e.run["work_gpu_s"], np.inf)
    in_run = jobs["phase"] != GONE
    undone_gpu_s[jobs["job_id"][in_run]] = (jobs["goal_gpu_s"] - jobs["work_gpu_s"])[in_run]
    return np.where(e.account["state"] > 0, np.minimum(left_gpu_s, undone_gpu_s), left_gpu_s)


def _duration_s(donors: np.ndarray, job: np.void, done_s: float, rng: np.random.Generator) -> float:
    """Draws among others' durations that are over `done_s`, by how well each explains its limit."""
    limit_s, durations_s = job["time_limit_s"], donors["duration_s"]
    possible = (durations_s > done_s) & (durations_s <= limit_s)
    if not possible.any():
        return float(rng.uniform(done_s, limit_s if limit_s > done_s else 2 * done_s))
    alike = possible & (donors["gpus"] == job["gpus"])
    durations_s = durations_s[alike if alike.sum() >= _ENOUGH_ALIKE else possible]
    squares = (np.log(limit_s / durations_s) / LIMIT_SIGMA) ** 2
    weights = np.exp((squares.min() - squares) / 2)
    return float(rng.choice(durations_s, p=weights / weights.sum()))


def _other_cuts(setup: Setup, now_s: float, seed: int, rng: np.random.Generator) -> Caps:
    """The changes to the feed that have been announced, and then new ones. A cut is two changes."""
    ours, theirs, feed = setup.caps, feed_caps_for(setup, seed), setup.scenario.power.feed
    assert ours
    assert theirs
    assert feed
    after_s = announced_s = now_s + ours.notice_s
    kept = 1 + 2 * int((ours.times_s[1::2] <= announced_s).sum())
    times_s = ours.times_s[:kept].copy()
    if kept > 1:
        if times_s[-1] > announced_s:
            earliest_s = max(announced_s, times_s[-2] + feed.cut_shortest_s)
            times_s[-1] = rng.uniform(earliest_s, max(earliest_s, times_s[-2] + feed.cut_longest_s))
        # No day has two cuts.
        after_s = max(announced_s, times_s[-2] + DAY_S / 2)
    first = 1 + 2 * int((theirs.times_s[1::2] <= after_s).sum())
    caps_w = np.r_[ours.caps_w[:kept], theirs.caps_w[first:]]
    return Caps(np.r_[times_s, theirs.times_s[first:]], caps_w, ours.notice_s)


def _copy_past(e: Episode, fork: Episode, more_gpu_s: np.ndarray) -> None:
    """Gives an episode's past to another, whose first jobs differ only by this much work."""
    q, new, arrived = JobQueue(e.queue), JobQueue(fork.queue), len(more_gpu_s)
    fork.world[:] = e.world
    for source, target in (e.head, fork.head), (q.head, new.head):
        for name in np.asarray(source).dtype.names or ():
            target[name] = source[name]
    sizes = new.job["size"].copy()
    new.job[:arrived], new.present[:arrived] = q.job[:arrived], q.present[:arrived]
    new.job["size"][:] = sizes
    room = q.job["first_piece"][arrived] if arrived < len(q.job) else len(q.piece)
    new.piece[:room] = q.piece[:room]
    for name in JobQueue.KINDS:
        if name.startswith("cell_"):
            getattr(new, name)[:] = getattr(q, name)
    fork.account[:arrived], fork.run[:arrived] = e.account[:arrived], e.run[:arrived]
    fork.starting[: e.head["starts"]] = e.starting[: e.head["starts"]]
    fork.account["left_gpu_s"][:arrived] += more_gpu_s
    fork.run["work_gpu_s"][:arrived] += more_gpu_s
    w = World(fork.world)
    jobs = w.job[: w.head["jobs"]]
    jobs["goal_gpu_s"][:] += more_gpu_s[jobs["job_id"]]


@kernel
def _settle(world: Table[Byte]) -> None:
    averaged.settle_all(World(world))


@kernel
def _reseed(world: Table[Byte], seed: int) -> None:
    averaged.reseed(World(world), seed)
