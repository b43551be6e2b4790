"""What an environment tells controllers and trainers about itself."""

from dataclasses import dataclass, replace
from typing import Any, cast

from gymnasium.vector.utils import CloudpickleWrapper

from tf_gym.ids.entry import Entry
from tf_gym.ids.registry import entry_of
from tf_gym.scenario.scenario import Scenario
from tf_gym.support.errors import InputError

# The attribute of an observation space. It holds plain values, so a saved model names no module.
_MARK = "thunderfield"


@dataclass(frozen=True)
class Description:
    """An environment, or each of a batch's. Making one marks its observation space.

    Attributes:
        id: The Gymnasium id.
        keywords: The id's own, as a `NamedTuple`.
        scenarios: The settings in force: one, or each of those that a batch deals out.
        placement: That of the first environment. None if there is none.
        split: Where its episodes come from. None if it plays none.
        observation_space, action_space: Those of one environment, before any wrapper.
    """

    id: str
    keywords: Any
    scenarios: tuple[Scenario, ...]
    placement: Any
    split: str | None
    observation_space: Any
    action_space: Any

    def __post_init__(self) -> None:
        self.mark(self.observation_space)

    def __deepcopy__(self, memo: Any) -> "Description":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker of SB3's sends it back, perhaps with a placement that plain pickle cannot name.
        return _rebuilt, (CloudpickleWrapper(cast(Any, vars(self))),)

    @property
    def scenario(self) -> Scenario:
        """The first environment's."""
        return self.scenarios[0]

    @property
    def entry(self) -> Entry:
        """The id's."""
        return entry_of(self.id)

    @property
    def task(self) -> Any:
        """The id's compiled task."""
        return task_of(self.id)

    @property
    def hold(self) -> int:
        """How many simulated steps an action lasts."""
        return getattr(self.keywords, "hold", 1)

    def mark(self, space: Any) -> None:
        """Notes the id and the keywords on a space. They survive SB3's `save` and `load`."""
        setattr(space, _MARK, {"env": self.id, **self.keywords._asdict()})


def _rebuilt(fields: CloudpickleWrapper) -> Description:
    return Description(**cast(Any, fields.fn))


def task_of(env: str | None) -> Any:
    """An id's compiled task, for code that reads nodes' features or sets their levers."""
    entry = entry_of(env)
    if entry.task is None:
        raise InputError(
            f"This works on a cluster's nodes at each control step, which {entry.id} does not "
            "offer. Use an id that does, such as Thunderfield-v0."
        )
    return entry.task


def read_mark(space: Any) -> tuple[str | None, Any]:
    """The id and keywords of a space. One with no mark has no id, and the first id's defaults."""
    values = dict(getattr(space, _MARK, {}))
    env_id = values.pop("env", None)
    return env_id, entry_of(env_id).keywords_with(values)


def unwrapped(env: Any) -> Any:
    """The environment or batch inside any wrappers, Gymnasium's or SB3's."""
    inside = getattr(env, "unwrapped", env)
    return getattr(inside, "vector_env", inside)


def describe(env: Any) -> Description:
    """The description of a Thunderfield environment, or of any library's batch of them."""
    inside = unwrapped(env)
    if isinstance(found := getattr(inside, "description", None), Description):
        return found
    # Gymnasium's and SB3's own batches of single environments, which may be in other processes.
    # Asking one of SB3's workers for what it lacks would end it.
    try:
        knows = not hasattr(inside, "has_attr") or inside.has_attr("description")
        first, *others = inside.get_attr("description") if knows else [None]
    except AttributeError:
        first = None
    if not isinstance(first, Description):
        raise InputError(
            f"This needs a Thunderfield environment, or a batch of them, not "
            f"{type(inside).__name__}. Make one with gym.make or gym.make_vec."
        )
    scenarios = tuple(one.scenario for one in (first, *others))
    return replace(first, scenarios=scenarios)
