"""The fronts of `ThunderfieldSite-v0`. Specs name this module: it never moves."""

from tf_gym.envs.single import ThunderfieldEnv
from tf_gym.envs.vector import ThunderfieldVectorEnv


class SiteEnv(ThunderfieldEnv):
    """Saving energy under a site's cap, within each job's budget. docs/site.md is the reference.

    It has `Thunderfield-v0`'s arguments. Left unset, they are `scenario="contended"`,
    `placement="whole-nodes"` and `reward="additive"`. A node's fifth value is its lead job's
    traffic class.
    """

    env_id = "ThunderfieldSite-v0"


class SiteVectorEnv(ThunderfieldVectorEnv):
    """A batch of `ThunderfieldSite-v0`."""

    env_id = SiteEnv.env_id
