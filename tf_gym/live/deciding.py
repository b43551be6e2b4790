"""One decision: a survey becomes Telemetry, an observation, an action, Commands and targets."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tf_gym.controllers.base import ask
from tf_gym.controllers.loading import ControllerLike, load_controller
from tf_gym.envs.lag_estimate import LagEstimate
from tf_gym.envs.remote import RemoteFront
from tf_gym.live.mirror import Mirror
from tf_gym.live.survey import Survey, Targets
from tf_gym.scenario.policy import Policy
from tf_gym.scenario.scenario import Scenario
from tf_gym.telemetry.readings import Telemetry


class Decision(NamedTuple):
    """A step.

    Attributes:
        other_loads: The share of each uplink that other traffic takes: racks, then pods.
        cpu_s: What it took to decide.
    """

    survey: Survey
    targets: Targets
    other_loads: list[float]
    cpu_s: float


class Decider:
    """A controller on a real cluster. Building one compiles all that it will need.

    With a policy, its rules set the limits, and the controller only the groupings.
    """

    def __init__(
        self,
        scenario: Scenario,
        controller: ControllerLike,
        env: str | None = None,
        allow_pickle: bool = False,
        warn: Callable[[str], None] = lambda _: None,
        policy: Policy | None = None,
    ) -> None:
        self._policy = policy
        self._mirror = Mirror(scenario, warn)
        slots = len(Telemetry(self._mirror.telemetry).slot)
        self._front = RemoteFront(scenario, slots, env)
        self._lag = LagEstimate(scenario, slots)
        self._controller = load_controller(controller, self._front, allow_pickle=allow_pickle)
        self._state: Any = None
        self._first = True
        self.decide(Survey(unix_s=0))

    def decide(self, survey: Survey) -> Decision:
        """Takes the next survey."""
        start_s = time.thread_time()
        telemetry = self._lag.fill(self._mirror.read(survey))
        obs = self._front.features(telemetry)
        action, self._state = ask(self._controller, obs, self._state, self._first)
        self._first = False
        targets = self._mirror.targets(self._front.commands(telemetry, np.asarray(action)))
        if self._policy is not None:
            targets = _under(self._policy, survey, targets)
        loads = Telemetry(telemetry).link["other_load"][self._front.num_nodes :].tolist()
        return Decision(survey, targets, loads, time.thread_time() - start_s)


def _under(policy: Policy, survey: Survey, targets: Targets) -> Targets:
    by_job, by_node = {}, dict[int, float]()
    for job in survey.jobs:
        gpus = sum(slot.gpus for slot in job.slots)
        rule = policy.rule_for(job.tenant or "", job.partition or "", job.qos or "", gpus)
        if rule.limit_w is not None:
            by_job[job.launch] = rule.limit_w
            for slot in job.slots:
                by_node[slot.node] = min(by_node.get(slot.node, rule.limit_w), rule.limit_w)
    return targets._replace(limits_w=by_node, job_limits_w=by_job)
