"""A task on Telemetry that comes from anywhere: a replay, a recording or a real cluster."""

from collections.abc import Callable

import gymnasium as gym
import numpy as np

from tf_gym.compiled.jit import kernel, per_module
from tf_gym.envs.spaces import checked_action, describe_cluster
from tf_gym.envs.view import ClusterView
from tf_gym.scenario.scenario import Scenario
from tf_gym.tasks.frames import add_frame, stack_frames
from tf_gym.tasks.keywords import Keywords
from tf_gym.tasks.task import Task
from tf_gym.telemetry.commands import Commands, blank_commands
from tf_gym.telemetry.readings import Telemetry


class RemoteFront(ClusterView, gym.Env[np.ndarray, np.ndarray]):
    """What a controller is loaded with where there is no episode: no reward, `reset` or `step`.

    Args:
        scenario: Describes the cluster.
        slots: How many slots its Telemetry has room for.
        env: The controller's environment id.
    """

    def __init__(self, scenario: Scenario, slots: int, env: str | None = None) -> None:
        super().__init__(describe_cluster(env, [scenario], Keywords()))
        self.observation_space = self.description.observation_space
        self.action_space = self.description.action_space
        self._task = self.description.task
        self._frames = np.zeros(self._layout.frames_size, np.float32)
        self._memory = self._task.blank_memory(self.num_nodes, slots)
        self._commands = blank_commands(self.num_nodes, slots)
        self._readings, self._last = 0, np.zeros(0, np.uint8)

    def features(self, telemetry: np.ndarray) -> np.ndarray:
        """Takes the next reading. Returns the observation."""
        obs = np.empty(self._layout.size, np.float32)
        _kernels(self._task)[0](telemetry, self._memory, self._frames, self._readings, obs)
        self._readings, self._last = self._readings + 1, telemetry
        return obs

    def last_telemetry(self) -> np.ndarray:
        """The reading behind the last observation, (1, bytes)."""
        return self._last[None]

    def commands(self, telemetry: np.ndarray, action: np.ndarray) -> np.ndarray:
        """What an action asks of the jobs in a reading. The next call reuses the buffer."""
        checked = checked_action(action, self.action_space)
        return decode(self._task, telemetry, checked, self._commands)


def decode(
    task: Task, telemetry: np.ndarray, action: np.ndarray, out: np.ndarray | None = None
) -> np.ndarray:
    """The Commands that a finite float32 action stands for, in `out` or in a new buffer."""
    if out is None:
        t = Telemetry(telemetry)
        out = blank_commands(len(t.node), len(t.slot))
    _kernels(task)[1](telemetry, action, out)
    return out


def expanded(task: Task, choices: np.ndarray, leaders: np.ndarray, racks: np.ndarray) -> np.ndarray:
    """A batch of one fabric's discrete actions, with `NODE_ACTIONS` values a node."""
    out = np.empty((len(leaders), leaders.shape[1] * task.NODE_ACTIONS), np.float32)
    _expander(task)(
        choices.astype(np.float32), leaders.astype(np.int32), racks.astype(np.int32), out
    )
    return out


@per_module
def _expander(task: Task) -> Callable[..., None]:
    def expand(
        choices: np.ndarray, leaders: np.ndarray, racks: np.ndarray, out: np.ndarray
    ) -> None:
        for i in range(len(out)):
            task.expand(choices[i], leaders[i], racks, out[i])

    return kernel(expand, task)


@per_module
def _kernels(task: Task) -> tuple[Callable[..., None], Callable[..., None]]:
    def observe(
        telemetry: np.ndarray, memory: np.ndarray, frames: np.ndarray, reading: int, obs: np.ndarray
    ) -> None:
        t = Telemetry(telemetry)
        add_frame(task, t, memory, frames, reading)
        stack_frames(task, len(t.node), frames, reading, obs)

    def command(telemetry: np.ndarray, action: np.ndarray, commands: np.ndarray) -> None:
        task.decode(Telemetry(telemetry), action, Commands(commands))

    return kernel(observe, task), kernel(command, task)
