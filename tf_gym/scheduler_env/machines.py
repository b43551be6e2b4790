"""The dispatcher's orders, carried out on the averaged engine within one kernel.

This is what `SimulatedMachines` does for a scheduler in Python, in the same order, so a policy's
jobs end at the same times in an episode as in a replay. An episode and its forecasts need
thousands of changes a millisecond, which no call from Python allows.
"""

import math

import numpy as np

from tf_gym.compiled.jit import inline, inner, kernel
from tf_gym.scheduler_env.features import Context
from tf_gym.scheduler_env.state import NO_GPUS, PAUSED, STARTING, WORKING, Episode
from tf_gym.scheduling.dispatch_state import MOVE, START, JobQueue, held_by
from tf_gym.scheduling.dispatcher import dispatch, finish, next_decision_s, set_clock, set_next
from tf_gym.scheduling.interface import LEAST_WORK_GPU_S
from tf_gym.sim import averaged
from tf_gym.sim.averaged.progress import settle, used_j
from tf_gym.sim.indexing import relink
from tf_gym.sim.records import DONE, GONE
from tf_gym.sim.state import World
from tf_gym.sim.steering import set_levers


@inner
def decide(e: Episode, priority: int, patience: int, power: int, grouping: int) -> None:
    """Gives the next job its settings, and dispatches."""
    q = JobQueue(e.queue)
    index, changed = set_next(q, priority, patience, power, grouping)
    e.account[index].must_steer |= changed
    _carry_out(e, q)


@inner
def run_on(e: Episode, deciding_until_s: float) -> bool:
    """Runs to the next decision before a time, and returns True, or else until no job is left."""
    q, w, c = JobQueue(e.queue), World(e.world), Context(e.context)
    while True:
        decision_s = next_decision_s(q) if deciding_until_s > q.head.now_s else math.inf
        decision_s = decision_s if decision_s < deciding_until_s else math.inf
        if decision_s <= q.head.now_s:
            return True
        if q.head.present == 0 and decision_s == math.inf:
            return False
        _pass_on_changes(e, q, w, c)
        averaged.advance(w, min(decision_s, c.cap_times_s[e.head.caps]))
        e.head.energy_j += e.head.holding_w * (w.head.now_s - q.head.now_s)
        set_clock(q, w.head.now_s)
        if w.head.finished:
            for j in range(w.head.jobs):
                if w.job[j].phase == DONE:
                    index = w.job[j].job_id
                    _halt(e, index)
                    e.account[index].end_s = q.head.now_s
                    finish(q, index)
            _carry_out(e, q)


@inner
def energy_j(e: Episode) -> float:
    """The jobs' own energy so far."""
    w, gpus_j = World(e.world), 0.0
    for j in range(w.head.jobs):
        if w.job[j].phase != GONE:
            gpus_j += used_j(w, w.job[j])
    return e.head.energy_j + w.head.wall_factor * gpus_j


@inner
def work_left_gpu_s(e: Episode) -> float:
    """What the jobs now present have still to do, once they are settled."""
    q, w, total_gpu_s = JobQueue(e.queue), World(e.world), 0.0
    for index in q.present[: q.head.present]:
        total_gpu_s += e.account[index].left_gpu_s
    for j in range(w.head.jobs):
        job = w.job[j]
        if job.phase != GONE:
            done_gpu_s = e.account[job.job_id].left_gpu_s - (job.goal_gpu_s - job.work_gpu_s)
            total_gpu_s -= max(0.0, done_gpu_s)
    return total_gpu_s


@kernel
def energy_so_far_j(episode: np.ndarray) -> float:
    """`energy_j`, from Python."""
    return energy_j(Episode(episode))


@inner
def _carry_out(e: Episode, q: JobQueue) -> None:
    dispatch(q)
    for order in q.order[: q.head.orders]:
        index, account = order.job, e.account[order.job]
        if order.kind == START:
            restart_gpu_s = e.head.restart_s * q.job[index].gpus * (account.runs > 0)
            _begin(e, q, index, account.left_gpu_s + restart_gpu_s, 0.0)
        else:
            undone_gpu_s = _halt(e, index)
            if order.kind == MOVE:
                _begin(e, q, index, undone_gpu_s, q.head.now_s + e.head.move_stall_s)


@inner
def _begin(e: Episode, q: JobQueue, index: int, work_gpu_s: float, stalled_until_s: float) -> None:
    w, account, run = World(e.world), e.account[index], e.run[index]
    run.pieces, run.stalled_until_s = q.job[index].pieces, stalled_until_s
    account.holding_w = account.paused_w = account.added_w = 0.0
    working = run.gpus - run.idle_gpus
    for piece in q.piece[held_by(q.job[index])]:
        gpus, mask, idle_w = 0, piece.mask, w.head.wall_factor * w.node[piece.node].idle_w
        while mask:
            gpus, mask = gpus + 1, mask & (mask - 1)
        used = min(gpus, working)
        working -= used
        account.holding_w += gpus * e.host_w[piece.node] + (gpus - used) * idle_w
        account.paused_w += used * idle_w
        account.added_w += gpus * e.busy_w[piece.node]
    e.head.holding_w += account.holding_w
    account.runs += 1
    _line_up(e, index, work_gpu_s)


@inner
def _line_up(e: Episode, index: int, work_gpu_s: float) -> None:
    """Lists a job among those that the simulator is about to launch."""
    head, account = e.head, e.account[index]
    if head.starts == len(e.starting):
        listed, head.starts = head.starts, 0
        for at in range(listed):
            other = e.starting[at]
            if e.account[other].state == STARTING and e.account[other].start == at:
                e.starting[head.starts], e.account[other].start = other, head.starts
                head.starts += 1
    e.run[index].work_gpu_s = max(work_gpu_s, LEAST_WORK_GPU_S)
    e.starting[head.starts], account.start, account.state = index, head.starts, STARTING
    head.starts += 1


@inner
def _halt(e: Episode, index: int) -> float:
    """Ends a job's run, and returns the work that it leaves undone."""
    account = e.account[index]
    e.head.holding_w -= account.holding_w + account.paused_w * (account.state == PAUSED)
    undone_gpu_s = max(0.0, _take_out(e, index))
    account.left_gpu_s, account.state = min(account.left_gpu_s, undone_gpu_s), NO_GPUS
    return undone_gpu_s


@inner
def _take_out(e: Episode, index: int) -> float:
    if e.account[index].state != WORKING:
        return e.run[index].work_gpu_s
    w = World(e.world)
    job = w.job[_position(w, index)]
    settle(w, job)
    job.phase, e.head.changed = GONE, True
    e.head.energy_j += w.head.wall_factor * job.energy_j
    return job.goal_gpu_s - job.work_gpu_s


@inline
def _position(w: World, index: int) -> int:
    j = w.head.jobs - 1
    while w.job[j].job_id != index:
        j -= 1
    return j


@inline
def _pass_on_changes(e: Episode, q: JobQueue, w: World, c: Context) -> None:
    head = e.head
    while c.cap_times_s[head.caps] <= q.head.now_s:
        w.head.cap_w, head.caps, head.changed = c.caps_w[head.caps], head.caps + 1, True
    if head.caps:
        _review_pauses(e, q, c.site.idle_w, w.head.cap_w)
    if w.head.slots + _starting_pieces(e) > len(w.slot):
        if head.changed:
            averaged.exchange(w)
        relink(w)
    _launch_listed(e, q, w)
    if head.changed:
        averaged.exchange(w)
    head.changed, head.starts = False, 0
    for index in q.present[: q.head.present]:
        account, settings = e.account[index], q.job[index].settings
        if account.must_steer and account.state == WORKING:
            j, account.must_steer = _position(w, index), False
            set_levers(w, w.job[j], c.limit_share[settings.power], settings.grouping)
            averaged.retune(w, j)


@inline
def _starting_pieces(e: Episode) -> int:
    pieces = 0
    for index in e.starting[: e.head.starts]:
        pieces += e.run[index].pieces
    return pieces


@inline
def _launch_listed(e: Episode, q: JobQueue, w: World) -> None:
    for at in range(e.head.starts):
        index = e.starting[at]
        account, settings = e.account[index], q.job[index].settings
        if account.state == STARTING and account.start == at:
            averaged.launch(w, e.run[index], q.piece, False)
            account.state, e.head.changed = WORKING, True
            account.must_steer = settings.power > 0 or settings.grouping > 0


@inline
def _review_pauses(e: Episode, q: JobQueue, idle_w: float, cap_w: float) -> None:
    """`jobs_to_pause`, for jobs that are in order already. Services come first, and never pause."""
    total_w = idle_w
    for index in q.present[: q.head.present]:
        account = e.account[index]
        total_w += account.added_w * (q.job[index].is_service and account.state != NO_GPUS)
    for index in q.present[: q.head.present]:
        account, run = e.account[index], e.run[index]
        if q.job[index].is_service or account.state == NO_GPUS:
            continue
        total_w += account.added_w
        if total_w > cap_w and account.state != PAUSED:
            restart_gpu_s = e.head.restart_s * run.gpus * (account.state == WORKING)
            run.work_gpu_s, account.state = _take_out(e, index) + restart_gpu_s, PAUSED
            e.head.holding_w += account.paused_w
        elif total_w <= cap_w and account.state == PAUSED:
            e.head.holding_w -= account.paused_w
            _line_up(e, index, run.work_gpu_s)
