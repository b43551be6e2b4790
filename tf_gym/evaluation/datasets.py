"""A controller's episodes as a Minari dataset, for offline learning."""

import copy
import re
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from tf_gym.controllers.base import Predictor
from tf_gym.evaluation.episodes import play_episodes
from tf_gym.support.errors import InputError, missing_extra
from tf_gym.support.files import append_bytes, cannot_write
from tf_gym.support.folders import sole_writer

# Room for what Minari and HDF5 keep besides the arrays.
_SPARE_BYTES = 2**19


def write_dataset(
    name: str,
    env: gym.Env,
    controller: Predictor,
    about: str,
    episodes: Sequence[int],
    on_progress: Callable[[float], None],
) -> str:
    """Adds a dataset to Minari's local store, an episode at a time. Returns its folder.

    Ctrl-C keeps the episodes so far. After an error there is no dataset.
    """
    try:
        import minari
        from minari.storage import get_dataset_path
    except ImportError:
        raise missing_extra("Writing a dataset", "minari") from None

    if not re.fullmatch(r"([-\w]{2,}/)*[-\w]+-v\d+", name):
        raise InputError(
            f"Minari cannot name a dataset {name!r}. Write it like thunderfield/mine-v0."
        )
    folder = get_dataset_path(name)
    with sole_writer(folder.parent):
        if folder.exists():
            raise InputError(
                f"{folder} already exists. Choose another --name, or run: minari delete {name}"
            )
        try:
            # Minari would leave its index of the namespace cut short.
            _check_room(folder)
            with warnings.catch_warnings():
                # Minari asks for an author and a link, which only the user can give.
                warnings.filterwarnings("ignore", "`.*` is set to None")
                dataset = minari.create_dataset_from_buffers(
                    name,
                    [],
                    env,
                    env,
                    about,
                    description=f"Episodes of {about}.",
                    data_format="hdf5",
                )
            for done, buffer in enumerate(_buffers(env, controller, episodes), 1):
                # HDF5 crashes when a write fails. It writes over this padding, and cuts the rest.
                size = _SPARE_BYTES + 2 * (buffer.observations.nbytes + buffer.actions.nbytes)
                append_bytes(folder / "data" / "main_data.hdf5", bytes(size))
                dataset.update_dataset_from_buffer([buffer])
                on_progress(done / len(episodes))
        except Exception:
            shutil.rmtree(folder, ignore_errors=True)
            raise
    return str(folder)


def _check_room(folder: Path) -> None:
    try:
        with tempfile.TemporaryFile(dir=folder.parent) as file:
            file.write(bytes(_SPARE_BYTES))
    except OSError as error:
        raise cannot_write(folder, error) from error


def _buffers(env: gym.Env, controller: Predictor, episodes: Sequence[int]) -> Iterator[Any]:
    from minari.data_collector import EpisodeBuffer

    recorder = _Recorder(env)
    for episode in episodes:
        play_episodes(recorder, controller, [episode])
        actions, observations, rewards, terminations, truncations, infos = zip(
            *recorder.steps, strict=True
        )
        first_obs, first_info = recorder.first
        yield EpisodeBuffer(
            options={"episode": episode},
            observations=np.array([first_obs, *observations]),
            actions=np.array(actions),
            rewards=list(rewards),
            terminations=list(terminations),
            truncations=list(truncations),
            infos={
                key: np.array([info[key] for info in (first_info, *infos)]) for key in first_info
            },
        )


class _Recorder(gym.Wrapper):
    """Keeps the last episode, in copies, since a controller may write to its arrays."""

    def reset(self, **options: Any) -> Any:
        self.steps: list[tuple[Any, ...]] = []
        self.first = self.env.reset(**options)
        return copy.deepcopy(self.first)

    def step(self, action: Any) -> Any:
        obs, *rest = self.env.step(action)
        space = self.action_space
        if isinstance(space, gym.spaces.Box):
            action = np.clip(action, space.low, space.high)
        self.steps.append((np.array(action, space.dtype), obs, *rest))
        return obs.copy(), *rest
