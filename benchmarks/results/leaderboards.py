"""The leaderboard of each environment id."""

from benchmarks.page import table
from benchmarks.results.playing import Session
from tf_gym.evaluation import leaderboard as board
from tf_gym.ids.registry import entry_of

_CONTROLLERS = ("all-rack", "tuned", "planner", "ppo", "dl-amcc", "oracle")


def control(session: Session) -> str:
    """That of `Thunderfield-v0`."""
    return _standings(session, "Thunderfield-v0", _CONTROLLERS)


def site(session: Session) -> str:
    """That of `ThunderfieldSite-v0`."""
    return _standings(session, "ThunderfieldSite-v0", ("rule", *_CONTROLLERS))


def scheduler(session: Session) -> str:
    """That of `ThunderfieldScheduler-v0`, whose `ppo` pools its three shipped seeds."""
    rows = {"compacting": "compacting", "rule": "rule", "ppo": ["ppo", "ppo-seed-0", "ppo-seed-2"]}
    # The reward changes no score, and the accrued one is cheaper.
    keywords = {label: {"reward": "accrued"} for label in rows}
    return _standings(session, "ThunderfieldScheduler-v0", rows, keywords=keywords)


def _standings(session: Session, env: str, controllers, **options) -> str:
    entry, sizes = entry_of(env), {"episodes": session.count(256), "workers": session.workers}
    rows = board.score(entry, controllers, lambda _: None, **sizes, **options)
    header, lines = board.cells(entry, rows)
    return table(header, [(rank, f"`{name}`", *figures) for rank, name, *figures in lines])
