"""What an operator asks of a replay, beyond its schedulers, controllers and caps."""

import os
from dataclasses import dataclass, field

from tf_gym.replays.tariff import Tariff, check_number
from tf_gym.scenario.policy import Policy, PolicyLike, load_policy

USUAL_MAX_SLOWDOWN = 1.05
# A gigawatt is several times what the largest cluster that can be simulated draws.
MAX_FEED_KW = 1e6


@dataclass(frozen=True)
class Questions:
    """None is not asked.

    Attributes:
        tariff: What power costs.
        policy: Rules to try, which also order the pauses under `site_cap`.
        site_cap: The whole cluster's: watts, or a CSV of them over time.
        feed_kw: The power that the site has for its cluster.
        max_slowdown: The most that advice may slow jobs, on average.
        policy_file: What advice calls `policy`.
        policy_out: If given, the best rules within that slowdown are searched for, and called this.
    """

    tariff: Tariff = field(default_factory=Tariff)
    policy: Policy | None = None
    site_cap: float | str | os.PathLike[str] | None = None
    feed_kw: float | None = None
    max_slowdown: float = USUAL_MAX_SLOWDOWN
    policy_file: str = "policy.toml"
    policy_out: str = ""

    def __post_init__(self) -> None:
        check_number("--feed-kw", self.feed_kw, 0, MAX_FEED_KW, "the cluster's feed in kilowatts")
        check_number("--max-slowdown", self.max_slowdown, 1, 10, "a ratio, such as 1.05 for 5%")

    @classmethod
    def asked(
        cls,
        tariff: Tariff,
        policy: PolicyLike | None,
        site_cap: float | str | os.PathLike[str] | None,
        feed_kw: float | None,
        max_slowdown: float,
        policy_out: str | os.PathLike[str] | None,
    ) -> "Questions":
        """From the options of a replay."""
        loaded = None if policy is None else load_policy(policy)
        file = os.fspath(policy) if isinstance(policy, str | os.PathLike) else cls.policy_file
        return cls(
            tariff, loaded, site_cap, feed_kw, max_slowdown, file, os.fspath(policy_out or "")
        )
