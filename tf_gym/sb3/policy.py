"""An SB3 policy with one network for every node. Saved models name this module: it never moves."""

import inspect
import itertools
import math
from typing import Any

import torch
from gymnasium import spaces
from gymnasium.vector.utils import create_empty_array
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import obs_as_tensor
from torch import nn

from tf_gym.controllers.network import LEVEL_LOGITS, SHIFT
from tf_gym.controllers.weights import Weights, output_count
from tf_gym.ids.description import read_mark
from tf_gym.sb3.distributions import CLASS_LOGITS, ByEntry, ByNode
from tf_gym.sb3.entries import Entries, count_nodes
from tf_gym.sb3.stored import stored_actor
from tf_gym.support.errors import InputError
from tf_gym.tasks.site.actions import USUAL_CLASS
from tf_gym.tasks.v0.actions import DISCRETE_SIZES, NODE_ACTIONS
from tf_gym.tasks.v0.rows import PLACES
from tf_gym.telemetry.commands import LAUNCH_RING

# Groupings start almost even, but an untrained policy's likeliest action is no control.
_FIRST_RING_LOGIT = 0.2
# At first about three draws in four are of full power, which is seldom far from the best.
_FIRST_LEVEL_LOGITS = (1.5, 0.0, -1.0, -2.0)
# The first deviations of a job's power target, and of each node's about that.
_FIRST_DEVIATIONS = (0.2, 0.15)
# Limits matter less than groupings, so a node's own shift of its limit learns more slowly.
_SHIFT_SCALE = 0.3
# Returns lie close to one large number. That moves quickly, and the rest of the value slowly.
_OFFSET_SCALE, _VALUE_SCALE = 10.0, 0.1


class ClusterPolicy(ActorCriticPolicy):
    """An actor that all nodes share, and a critic, for PPO and A2C on rows or on graphs.

    Its weights fit a cluster of any size, and either kind of action. Nodes that follow the same
    entry of the action pool their logits, and entries that can change nothing are left out of the
    log-probability and the entropy. The critic reads the mean over the nodes. A wrapper may add
    columns before the last three.

    It takes `ActorCriticPolicy`'s arguments. Unless given, `net_arch` is [64, 64], `activation_fn`
    is ReLU and `ortho_init` is off. `log_std_init` adds to the logs of the power targets' first
    deviations. A `features_extractor_class` maps the observation to (batch, nodes, features), which
    the actor and the critic then read in its place. `observations="graph"` needs one, which gets
    every array as floats, with any frames that a wrapper has stacked.
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        **kwargs: Any,
    ) -> None:
        _check_algorithm()
        self._nodes = count_nodes(observation_space)
        self._encodes = kwargs.get("features_extractor_class") not in (None, FlattenExtractor)
        if isinstance(observation_space, spaces.Dict) and not self._encodes:
            raise InputError(
                "ClusterPolicy needs an encoder to read a graph. Give features_extractor_class in "
                "policy_kwargs, as agents/train_graph_ppo.py does, or use observations='rows'."
            )
        if kwargs.get("use_sde"):
            raise InputError("ClusterPolicy explores in its own way. Leave out use_sde.")
        kwargs = {"activation_fn": nn.ReLU, "ortho_init": False, **kwargs}
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)

    def _build(self, lr_schedule: Schedule) -> None:
        self._hold = getattr(read_mark(self.observation_space)[1], "hold", 1)
        space: Any = self.observation_space
        self._inputs = self._encoded_width(space) if self._encodes else space.shape[1] - len(PLACES)
        sizes: Any = self.net_arch
        sizes = sizes if isinstance(sizes, dict) else {"pi": sizes, "vf": sizes}
        # Whatever a node's action holds beyond its grouping and its power is its traffic class.
        discrete = isinstance(self.action_space, spaces.MultiDiscrete)
        plain = self._nodes * (len(DISCRETE_SIZES) if discrete else NODE_ACTIONS)
        outputs = output_count("cluster-policy", math.prod(self.action_space.shape or ()) > plain)
        self.actor = self._network(sizes.get("pi", []), outputs)
        self.critic = self._network(sizes.get("vf", []), 1)
        with torch.no_grad():
            self.actor[-1].bias[LAUNCH_RING] = _FIRST_RING_LOGIT
            self.actor[-1].bias[LEVEL_LOGITS] = torch.tensor(_FIRST_LEVEL_LOGITS)
            classes = self.actor[-1].bias[CLASS_LOGITS]
            classes[USUAL_CLASS : USUAL_CLASS + 1] = _FIRST_RING_LOGIT
        self.offset = nn.Parameter(torch.full((1,), -1 / _OFFSET_SCALE))
        first = [math.log(deviation) + self.log_std_init for deviation in _FIRST_DEVIATIONS]
        self.log_deviations = nn.Parameter(torch.tensor(first))
        options = {"lr": lr_schedule(1), **self.optimizer_kwargs}
        self.optimizer = self.optimizer_class(self.parameters(), **options)

    def _encoded_width(self, space: Any) -> int:
        blank: Any = create_empty_array(space, 2)
        # Out of training mode, so that the made-up batch leaves no trace in a BatchNorm.
        with torch.no_grad():
            encoder = self.features_extractor.eval()
            shape = tuple(self._features(obs_as_tensor(blank, torch.device("cpu")), encoder).shape)
        self.features_extractor.train()
        if shape[:-1] != (2, self._nodes):
            raise InputError(
                f"{type(self.features_extractor).__name__} maps 2 observations of {self._nodes} "
                f"nodes to the shape {shape}. ClusterPolicy needs (batch, nodes, features): keep "
                "the nodes apart."
            )
        return shape[-1]

    def _network(self, hidden: list[int], outputs: int) -> Any:
        widths, layers = [self._inputs, *hidden], []
        for before, after in itertools.pairwise(widths):
            layers += [nn.Linear(before, after), self.activation_fn()]
            if self.ortho_init:
                self.init_weights(layers[-2], math.sqrt(2))
        last = nn.Linear(widths[-1], outputs)
        with torch.no_grad():
            last.weight *= 0.05
            last.bias.zero_()
        return nn.Sequential(*layers, last)

    def forward(self, obs: Any, deterministic: bool = False) -> Any:
        distribution, values = self._both(obs)
        actions = distribution.get_actions(deterministic)
        return actions, values, distribution.log_prob(actions)

    def evaluate_actions(self, obs: Any, actions: torch.Tensor) -> Any:
        distribution, values = self._both(obs)
        return values, distribution.log_prob(actions), distribution.entropy()

    def get_distribution(self, obs: Any) -> Any:
        return self._distribution(obs, self._features(obs, self.pi_features_extractor))

    def predict_values(self, obs: Any) -> torch.Tensor:
        return self._values(self._features(obs, self.vf_features_extractor))

    def _features(self, obs: Any, encoder: nn.Module) -> torch.Tensor:
        if isinstance(obs, dict):
            return encoder({key: values.float() for key, values in obs.items()})
        return encoder(obs.float()) if self._encodes else obs.float()

    def _both(self, obs: Any) -> tuple[Any, torch.Tensor]:
        features, shared = (
            self._features(obs, self.pi_features_extractor),
            self.share_features_extractor,
        )
        values = self._values(features) if shared else self.predict_values(obs)
        return self._distribution(obs, features), values

    def _distribution(self, obs: Any, features: torch.Tensor) -> Any:
        first = self.actor[0]
        # Giving the rows' places zero weights spares a copy of the whole batch without them.
        weight = nn.functional.pad(first.weight, (0, features.shape[-1] - self._inputs))
        outputs = nn.functional.linear(features.flatten(0, 1), weight, first.bias)
        for layer in itertools.islice(self.actor, 1, None):
            outputs = layer(outputs)
        if isinstance(self.action_space, spaces.MultiDiscrete):
            return ByEntry(outputs, Entries(obs))
        return ByNode(outputs, Entries(obs), _SHIFT_SCALE * outputs[:, SHIFT], self.log_deviations)

    def _values(self, features: torch.Tensor) -> torch.Tensor:
        rest = self.critic(features.mean(1)[:, : self._inputs])
        return self._hold * (_OFFSET_SCALE * self.offset + _VALUE_SCALE * rest)

    def _rebuilt(
        self, observation_space: Any, action_space: Any, arguments: dict[str, Any]
    ) -> "ClusterPolicy | None":
        """The same weights for other spaces, or None if they do not fit those."""
        try:
            # Drawing first weights must not change a training that is under way.
            with torch.random.fork_rng(devices=[]):
                policy = type(self)(observation_space, action_space, lambda _: 0.0, **arguments)
            policy.load_state_dict(self.state_dict())
        except (RuntimeError, ValueError, IndexError):
            return None
        return policy

    def _exported(self) -> Weights | None:
        """The actor as plain weights. None for a subclass, an encoder or a wrapper's rows."""
        plain = type(self) is ClusterPolicy and not self._encodes
        weights = stored_actor(self, "cluster-policy", self.actor) if plain else None
        for values in weights.layers[-1] if weights else ():
            values[..., SHIFT] *= _SHIFT_SCALE
        return weights


def _check_algorithm() -> None:
    """Refuses to be built by an algorithm that needs more than `ActorCriticPolicy`'s methods.

    SB3 does not tell a policy who builds it, and TRPO would fail only after its first rollout.
    """
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), BaseAlgorithm):
        frame = frame.f_back
    kind = type(frame and frame.f_locals["self"])
    contributed = any(base.__module__.startswith("sb3_contrib.") for base in kind.__mro__)
    if contributed or issubclass(kind, OffPolicyAlgorithm):
        raise InputError(
            f"ClusterPolicy works with SB3's PPO and A2C, not with {kind.__name__}. Use one of "
            f"those, or a policy of {kind.__name__}'s own."
        )
