"""The list of ids. It names their code without loading it, so an id may live in any layer."""

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium as gym

from tf_gym.support.errors import unknown
from tf_gym.support.references import resolve

if TYPE_CHECKING:
    from tf_gym.ids.entry import Entry


class Registration(NamedTuple):
    """An id, and as "module:name" its `Entry`, its environment and any batch of its own."""

    id: str
    entry: str
    single: str
    vector: str | None


REGISTERED: dict[str, Registration] = {}


def register(env_id: str, entry: str, single: str, vector: str | None = None) -> None:
    """Makes an id known to Gymnasium and to every command. `Registration` has the arguments."""
    if REGISTERED.get(env_id) != (wanted := Registration(env_id, entry, single, vector)):
        gym.register(env_id, single, vector_entry_point=vector)
        REGISTERED[env_id] = wanted


def registration_of(env: Any) -> Registration:
    """Where an id's code is. None stands for the first id, `Thunderfield-v0`."""
    if env is not None and not (isinstance(env, str) and env in REGISTERED):
        raise unknown("environment id", env, REGISTERED)
    return REGISTERED[env or next(iter(REGISTERED))]


def entry_of(env: str | None) -> "Entry":
    """All that shared code may know about an id."""
    return _load(registration_of(env).entry)


def make_env(env: str | None, **env_kwargs: Any) -> Any:
    """An id's environment, without Gymnasium's wrappers."""
    return _load(registration_of(env).single)(**env_kwargs)


def make_batch(env: str | None, num_envs: int, **env_kwargs: Any) -> Any:
    """An id's own batch if it has one, or else Gymnasium's batch of single environments."""
    if vector := registration_of(env).vector:
        return _load(vector)(num_envs, **env_kwargs)
    return gym.vector.SyncVectorEnv([functools.partial(make_env, env, **env_kwargs)] * num_envs)


@functools.cache
def _load(reference: str) -> Any:
    return resolve(reference, "environment id's")


register(
    "Thunderfield-v0",
    "tf_gym.tasks.v0.entry:ENTRY",
    "tf_gym.envs.single:ThunderfieldEnv",
    "tf_gym.envs.vector:ThunderfieldVectorEnv",
)
register(
    "ThunderfieldSite-v0",
    "tf_gym.tasks.site.entry:ENTRY",
    "tf_gym.envs.site:SiteEnv",
    "tf_gym.envs.site:SiteVectorEnv",
)
register(
    "ThunderfieldScheduler-v0",
    "tf_gym.scheduler_env.entry:ENTRY",
    "tf_gym.scheduler_env.env:SchedulerEnv",
)
