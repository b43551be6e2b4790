"""Users' trained models as controllers: SB3's, their saved files, and policies for one rack."""

import copy
import io
from collections.abc import Callable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from tf_gym.controllers.base import Predictor, shape_of, spaces_of
from tf_gym.controllers.by_rack import ByRack, fits_a_rack
from tf_gym.controllers.converted import Converted
from tf_gym.controllers.network import Network
from tf_gym.envs.spaces import under_keywords
from tf_gym.envs.view import ClusterView
from tf_gym.ids.description import describe, read_mark
from tf_gym.support.errors import InputError
from tf_gym.support.files import read_bytes
from tf_gym.tasks.keywords import Keywords

MAX_MODEL_BYTES = 2**31


class ModelFactory:
    """Builds a controller from an SB3 model. It keeps only what can be sent to a worker.

    Attributes:
        policy: The model's.
        env_id: What it was trained on, if its observation space tells.
        keywords: Likewise those of its training, with the hold that it is to run at.
    """

    def __init__(self, model: Any, normalize: Any = None, hold: int | None = None) -> None:
        if not hasattr(model, "observation_space") or not hasattr(model, "policy"):
            raise InputError(
                f"This needs a Stable-Baselines3 model, not {type(model).__name__}. For a saved "
                "one, call PPO.load first."
            )
        self.policy, self._spaces = model.policy, (model.observation_space, model.action_space)
        self.env_id, trained = read_mark(model.observation_space)
        self.keywords = trained._asdict() if self.env_id else {}
        self._trained_steps = model.num_timesteps * self.keywords.get("hold", 1)
        if hold is not None:
            self.keywords["hold"] = Keywords(hold=hold).checked().hold
        self._normalize = _normaliser(model, normalize)
        self._policy_kwargs = getattr(model, "policy_kwargs", {})

    def with_keywords(self, values: Mapping[str, Any]) -> "ModelFactory":
        """The same, with some keywords other than those that its observation space told of."""
        changed = copy.copy(self)
        changed.keywords = {**self.keywords, **values}
        if self.env_id is None:
            changed._trained_steps *= Keywords(hold=changed.keywords.get("hold", 1)).checked().hold
        return changed

    def __call__(self, env: Any) -> Predictor:
        own = describe(env)
        own.entry.refuse_other(self.env_id, "This model")
        keywords = own.entry.keywords_with(self.keywords)
        policy: Any = _Normalised(self.policy, self._normalize, self._trained_steps)
        if own.entry.task is None:
            self._check_spaces(spaces_of(env))
            return policy
        # A policy that can be run in NumPy is faster there, and fits a cluster of any size.
        weights = (
            _exported(self.policy)
            if keywords.observations == "rows" and not self._normalize
            else None
        )
        same = own.keywords[:2] == keywords[:2] and own.hold >= keywords.hold
        # Behind wrappers, whatever they have made of the observation goes straight to the policy.
        bare = isinstance(env, ClusterView)
        if same and _shapes(self._spaces) == _shapes(spaces_of(env)) and not (weights and bare):
            return policy
        trained = under_keywords(own, keywords)
        if weights and weights.card.keywords["actions"] == keywords.actions:
            policy = Network(weights)
        elif hasattr(self.policy, "_rebuilt") and not self._normalize:
            resized = self._resized(spaces_of(env if same else trained))
            policy = _Normalised(resized, None, self._trained_steps)
            if same:
                return policy
        elif fits_a_rack(trained, self._spaces):
            policy = ByRack(trained, policy)
        else:
            self._check_spaces(spaces_of(trained))
        return Converted(env, policy, keywords, self._trained_steps)

    def _resized(self, offered: tuple[Any, ...]) -> Any:
        """A `ClusterPolicy` for a cluster of another size, unless its weights fit only its own."""
        if _shapes(self._spaces) != _shapes(offered):
            alike = type(self._spaces[1]) is type(offered[1])
            if alike and (resized := self.policy._rebuilt(*offered, self._policy_kwargs)):
                return resized
            self._check_spaces(offered)
        return self.policy

    def _check_spaces(self, offered: tuple[Any, ...]) -> None:
        if _shapes(self._spaces) != _shapes(offered):
            raise InputError(
                f"This model's observations and actions have the shapes {_shapes(self._spaces)}, "
                f"but this environment's would have {_shapes(offered)}, which its weights do not "
                "fit. Use the scenario that it was trained on, and give compare any wrapper that "
                "it was trained behind, with all its keywords. For clusters of any size, train a "
                "ClusterPolicy in which no layer's size depends on the number of nodes."
            )


class _Normalised:
    """A policy behind the statistics of a `VecNormalize`, if it had one."""

    def __init__(
        self, policy: Any, normalize: Callable[[Any], Any] | None, trained_steps: int
    ) -> None:
        self._policy, self._normalize, self.trained_steps = policy, normalize, trained_steps

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, Any]:
        seen = self._normalize(observation) if self._normalize else observation
        return self._policy.predict(seen, state, episode_start, deterministic)


def is_model(thing: Any) -> bool:
    """Whether this is an SB3 model, without loading SB3 to find out."""
    return all(hasattr(thing, name) for name in ("policy", "observation_space", "num_timesteps"))


def saw_normalised(model: Any) -> bool:
    """Whether a model was trained on normalised observations, which lie outside their space."""
    last = getattr(model, "_last_obs", None)
    if getattr(model, "_last_original_obs", None) is None or not isinstance(last, np.ndarray):
        return False
    return not all(model.observation_space.contains(obs.astype(np.float32)) for obs in last)


def load_model(path: Path, allow_pickle: bool) -> ModelFactory:
    """Reads the policy in any SB3 algorithm's zip."""
    if not allow_pickle:
        raise InputError(
            f"{path} is a Stable-Baselines3 file. Those hold pickles, which can run any code. If "
            "you trust it, `tf-gym compare` takes --allow-pickle, and Python allow_pickle=True. "
            "tf_gym.sb3.save_run writes a folder that every command takes."
        )
    from stable_baselines3.common.policies import ActorCriticPolicy
    from stable_baselines3.common.save_util import load_from_zip_file

    file = io.BytesIO(read_bytes(path, MAX_MODEL_BYTES))
    try:
        data: Any
        data, tensors, _ = load_from_zip_file(file, device="cpu")
        kind, options = data["policy_class"], dict(data["policy_kwargs"])
        if issubclass(kind, ActorCriticPolicy):
            options["use_sde"] = data["use_sde"]
        policy = kind(data["observation_space"], data["action_space"], lambda _: 0.0, **options)
        policy.load_state_dict(tensors["policy"])
    except Exception as error:  # Unpickling raises whatever it happens to trip on.
        raise InputError(
            f"{path} is damaged, or is no model that can be loaded here ({error!r:.200}). Copy it "
            "again, or install what it was saved with."
        ) from error
    return ModelFactory(SimpleNamespace(**data, policy=policy))


def _normaliser(model: Any, normalize: Any) -> Callable[[Any], Any] | None:
    if normalize is None:
        normalize = getattr(model, "_vec_normalize_env", None)
    if normalize is None and saw_normalised(model):
        raise InputError(
            "This model was trained on normalised observations. Pass its statistics: "
            "tf_gym.sb3.as_controller(model, normalize=VecNormalize.load(path, venv))."
        )
    if normalize is not None and not hasattr(normalize, "normalize_obs"):
        raise InputError(
            f"normalize is a VecNormalize, not {type(normalize).__name__}. Load it first."
        )
    return normalize.normalize_obs if normalize and getattr(normalize, "norm_obs", True) else None


def _exported(policy: Any) -> Any:
    return policy._exported() if hasattr(policy, "_exported") else None


def _shapes(spaces: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(shape_of, spaces))
