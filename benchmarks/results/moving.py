"""How much of the gain from moving jobs is placement, and how much control."""

import itertools

from benchmarks.page import table
from benchmarks.results.playing import Session, against, interval

_PLACEMENTS = ("whole-nodes", "compacting")
_LISTED = ("all-rack", "tuned", "dl-amcc", "oracle")


def moving(session: Session) -> str:
    """Each controller with and without moves, stalls counted. `static`'s row is placement alone."""
    tables = session.play("default", _LISTED, 256, _PLACEMENTS)
    first, rows = tables[_PLACEMENTS[0], "static"], []
    for placement, name in itertools.product(_PLACEMENTS, ("static", *_LISTED)):
        episodes = tables[placement, name]
        both = "1" if episodes is first else interval(episodes, first)
        control = "1" if name == "static" else against(tables, placement, name)
        rows.append((placement, f"`{name}`", both, control))
    return table(
        (
            "Placement",
            "Controller",
            "EDP against `static` under `whole-nodes`",
            "EDP against `static` under the same placement",
        ),
        rows,
    )
