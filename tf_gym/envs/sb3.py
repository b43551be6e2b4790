"""Batches for Stable-Baselines3."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Wrapper
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecMonitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from tf_gym.envs.arguments import checked_options
from tf_gym.envs.simulation import episodes_of
from tf_gym.envs.spaces import describe_cluster
from tf_gym.envs.vector import ThunderfieldVectorEnv, listed
from tf_gym.envs.view import ClusterView
from tf_gym.ids.registry import make_batch, make_env, registration_of
from tf_gym.support.errors import InputError


def make_sb3_vec_env(
    num_envs: int, seed: int | None = None, *, env: str | None = None, **env_kwargs: Any
) -> VecEnv:
    """Makes a batch for SB3, with episode statistics.

    Args:
        num_envs: How many environments.
        seed: Environment i gets `seed + i` at the first reset.
        env: The id, by default `Thunderfield-v0`.
        **env_kwargs: Those of `gym.make`, or `num_threads`. Lists are as for `gym.make_vec`.
    """
    adapter: VecEnv
    if registration_of(env).vector:
        mode = AutoresetMode.SAME_STEP
        adapter = Sb3Adapter(make_batch(env, num_envs, autoreset_mode=mode, **env_kwargs))
    elif num_envs < 1:
        raise InputError("num_envs must be at least 1.")
    else:
        given = listed(env_kwargs.pop("scenario", None), "scenario")
        make = functools.partial(make_env, env, **env_kwargs)
        adapter = DummyVecEnv(
            [functools.partial(make, scenario=given[i % len(given)]) for i in range(num_envs)]
        )
    if seed is not None:
        adapter.seed(seed)
    return VecMonitor(adapter)


class Sb3Adapter(VecEnv):
    """Translates a same-step vector environment. Attributes and methods are the batch's."""

    def __init__(self, envs: ThunderfieldVectorEnv) -> None:
        self.vector_env = envs
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)

    def seed(self, seed: int | Sequence[int] | None = None) -> Sequence[int | None]:
        """As SB3's, but it also takes a seed for each environment."""
        if not isinstance(seed, Sequence):
            return super().seed(seed)
        self._seeds = list(seed)
        return self._seeds

    def reset(self) -> np.ndarray:
        episodes = [checked_options(one, "episode").get("episode") for one in self._options]
        obs, info = self.vector_env.reset(seed=self._seeds, options={"episode": episodes})
        self.reset_infos = self._one_dict_each(info)
        self._reset_seeds()
        self._reset_options()
        return obs

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        obs, rewards, _, truncated, info = self.vector_env.step(self._actions)
        infos = self._one_dict_each(info)
        if truncated.any():
            finals = self._one_dict_each(info["final_info"])
            for i in np.flatnonzero(truncated):
                self.reset_infos[i], infos[i] = infos[i], finals[i]
                infos[i]["terminal_observation"] = info["final_obs"][i]
                infos[i]["TimeLimit.truncated"] = True
        return obs, rewards.astype(np.float32), truncated, infos

    def close(self) -> None:
        self.vector_env.close()

    def get_images(self) -> Sequence[np.ndarray | None]:
        return self.vector_env.render() or [None] * self.num_envs

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        batch, whole = episodes_of(self.vector_env), self.vector_env.description
        sources = [batch.source(i) for i in self._get_indices(indices)]
        if attr_name in ("scenario", "placement"):
            return [getattr(source, attr_name) for source in sources]
        if attr_name in ("graph", "node_rack", "node_pod"):
            own = (describe_cluster(whole.id, [one.scenario], whole.keywords) for one in sources)
            return [getattr(ClusterView(one), attr_name) for one in own]
        return [getattr(self.vector_env, attr_name) for _ in sources]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        if len(list(self._get_indices(indices))) != self.num_envs:
            raise InputError("The batch shares its attributes. Set them without indices.")
        setattr(self.vector_env, attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        if method_name in ("reset", "step"):
            raise InputError(f"The batch moves together. Call {method_name}() on the VecEnv.")
        # These three are a single Gymnasium environment's, and a batch lacks them.
        if method_name == "get_wrapper_attr":
            return self.get_attr(kwargs.get("name") or args[0], indices)
        if method_name == "has_wrapper_attr":
            return [
                self.has_attr(kwargs.get("name") or args[0]) for _ in self._get_indices(indices)
            ]
        if method_name == "set_wrapper_attr":
            self.set_attr(args[0], args[1], indices)
            return [True] * self.num_envs
        method = getattr(self.vector_env, method_name)
        if method_name == "action_masks":
            return list(method()[list(self._get_indices(indices))])
        if method_name in ("jobs", "gpu_owners", "outcome"):
            return [method(i) for i in self._get_indices(indices)]
        return [method(*args, **kwargs) for _ in self._get_indices(indices)]

    def env_is_wrapped(
        self, wrapper_class: type[Wrapper], indices: VecEnvIndices = None
    ) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def _one_dict_each(self, info: dict[str, Any]) -> list[dict[str, Any]]:
        keys = self.vector_env.description.task.INFO_KEYS
        rows = zip(*(info[key] for key in keys), strict=True)
        return [dict(zip(keys, row, strict=True)) for row in rows]
