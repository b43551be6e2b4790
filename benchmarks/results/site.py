"""The leaderboard of ThunderfieldSite-v0."""

from benchmarks.page import table
from benchmarks.results.playing import Session
from tf_gym.evaluation import leaderboard as board
from tf_gym.tasks.site.entry import ENTRY

_LISTED = ("all-rack", "rule", "tuned", "ppo", "dl-amcc", "oracle")


def leaderboard(session: Session) -> str:
    """Every shipped controller on the three tasks."""
    controllers = {name: name for name in _LISTED}
    rows = board.score(ENTRY, controllers, lambda _: None, workers=session.workers)
    header, lines = board.cells(ENTRY, rows)
    return table(header, [(rank, f"`{name}`", *figures) for rank, name, *figures in lines])
