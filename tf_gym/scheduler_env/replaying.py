"""A policy as a whole scheduler, for replays; and a whole scheduler as a row of `compare`."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from tf_gym.compiled.jit import kernel
from tf_gym.controllers.base import ask
from tf_gym.controllers.loading import find_factory
from tf_gym.controllers.models import is_model
from tf_gym.ids.description import Description, unwrapped
from tf_gym.scheduler_env.actions import Action, checked_action, new_spaces
from tf_gym.scheduler_env.context import new_context
from tf_gym.scheduler_env.entry import ENTRY
from tf_gym.scheduler_env.env import twin_of
from tf_gym.scheduler_env.features import FEATURES, Context, observe_next
from tf_gym.scheduler_env.scoring import run_scheduler, sums_of
from tf_gym.scheduling import dispatcher
from tf_gym.scheduling.dispatch_state import START, STOP, JobQueue, new_queue
from tf_gym.scheduling.hived import Hived
from tf_gym.scheduling.interface import BaseScheduler, Machines, Setup
from tf_gym.scheduling.public import Hosted, Scheduler
from tf_gym.workload.days import with_time_limits


class ReplayedQueue:
    """What a policy's factory gets in a replay, in place of an environment. It cannot fork."""

    features = FEATURES

    def __init__(self, setup: Setup) -> None:
        self.scenario, self.unwrapped = setup.scenario, self
        self.observation_space, self.action_space = spaces = new_spaces()
        scenarios = (setup.scenario,)
        self.description = Description(ENTRY.id, ENTRY.keywords, scenarios, None, None, *spaces)


class PolicyScheduler(BaseScheduler):
    """The dispatcher, with a policy that sets each job's settings as it would in an episode."""

    def __init__(self, factory: Callable[[Any], Any], setup: Setup) -> None:
        super().__init__(setup)
        self._policy, self._state, self._first = factory(ReplayedQueue(setup)), None, True
        self._buffer = new_queue(self.fabric, with_time_limits(setup.jobs))
        self._queue, self._context = JobQueue(self._buffer), new_context(setup)
        self._shares: list[float] = np.asarray(Context(self._context).limit_share).tolist()
        self._finished: list[int] = []

    def submit(self, job: int) -> None:
        """Does nothing: the queue knows when its next job comes."""

    def finish(self, job: int, pieces: np.ndarray) -> None:
        self._finished.append(job)

    def decide(self, machines: Machines) -> float:
        next_s = _catch_up(self._buffer, machines.now_s, np.array(self._finished, np.int64))
        self._finished.clear()
        self._carry_out(machines)
        while next_s <= machines.now_s:
            obs = np.empty(len(FEATURES), np.float32)
            observe_next(self._buffer, self._context, obs)
            answer, self._state = ask(self._policy, obs, self._state, self._first)
            priority, _, power, grouping = action = checked_action(answer)
            (job, next_s), self._first = _decide(self._buffer, action), False
            machines.steer(job, self._shares[power], grouping, priority)
            self._carry_out(machines)
        return next_s

    def _carry_out(self, machines: Machines) -> None:
        q = self._queue
        for job, kind in np.asarray(q.order[: q.head["orders"]]).tolist():
            first = q.job["first_piece"][job]
            pieces = np.array(q.piece[first : first + q.job["pieces"][job]])
            if kind == STOP:
                machines.stop(job)
            elif kind == START:
                machines.start(job, pieces)
            else:
                machines.move({job: pieces})


@kernel
def _catch_up(buffer: np.ndarray, now_s: float, finished: np.ndarray) -> float:
    q = JobQueue(buffer)
    dispatcher.set_clock(q, now_s)
    q.head.orders = 0
    for job in finished:
        dispatcher.finish(q, job)
    if len(finished):
        dispatcher.dispatch(q)
    return dispatcher.next_decision_s(q)


@kernel
def _decide(buffer: np.ndarray, action: Action) -> tuple[int, float]:
    q = JobQueue(buffer)
    job = dispatcher.set_next(q, *action)[0]
    dispatcher.dispatch(q)
    return job, dispatcher.next_decision_s(q)


def as_scheduler(given: Any) -> Callable[[Setup], BaseScheduler] | None:
    """What makes a scheduler of a policy for this id. None if `given` is no policy."""
    if isinstance(given, str | os.PathLike):
        is_policy = given in ENTRY.controllers or os.path.exists(given)
    else:
        # A policy's factory takes its environment, and what makes a `Scheduler` takes nothing.
        is_policy = is_model(given) or (callable(given) and _needs_an_argument(given))
    return functools.partial(PolicyScheduler, find_factory(given, ENTRY)) if is_policy else None


def _needs_an_argument(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return not (inspect.isclass(function) and issubclass(function, Scheduler))
    return False


class SchedulerRow:
    """Plays an environment's episodes under a whole scheduler, with no control."""

    def __init__(self, make: Callable[[Setup], BaseScheduler], env: Any) -> None:
        self._make, self._episodes = make, unwrapped(env)._episodes
        # A user's scheduler is told each job's true duration.
        unwrapped(env).peeked = getattr(make, "func", None) is Hosted

    def play(self, episode: int) -> dict[str, float]:
        """An episode's outcome."""
        drawn, is_twin = self._episodes.draw(episode), self._make is Hived
        ran = twin_of(self._episodes, episode) if is_twin else run_scheduler(drawn, self._make)
        sums = sums_of(drawn.setup.jobs, ran.energy_j.sum(), ran.end_s)
        return {"episode": episode, "history": drawn.history} | sums
