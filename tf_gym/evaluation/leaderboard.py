"""Controllers' scores over an id's tasks, ranked by that id's rules."""

import functools
import math
from collections.abc import Callable
from typing import Any

from tf_gym.evaluation.comparison import compare
from tf_gym.evaluation.player import Player, Source
from tf_gym.evaluation.request import Controllers, by_label
from tf_gym.ids.entry import Entry
from tf_gym.support.errors import InputError


def score(
    entry: Entry, controllers: Controllers, on_progress: Callable[[float], None], **options: Any
) -> list[dict[str, Any]]:
    """Compares on each task, with `compare`'s `options`. Returns a row for each controller.

    A row has each task's row of `compare`, with `valid`, under the preset's name. Its `score` is
    the geometric mean of their EDP ratios. Its `rank` is None unless every task is valid and the
    controller left the simulator alone.
    """
    board, rows = entry.leaderboard, dict[str, dict[str, Any]]()
    _check_fit(entry, controllers, options.get("allow_pickle", False))
    for done, preset in enumerate(board.presets):
        table = compare(
            controllers,
            env=entry.id,
            scenario=preset,
            placements=entry.placements[:1] or None,
            on_progress=functools.partial(_report_part, on_progress, done, len(board.presets)),
            **options,
        )
        for found in table.to_dict("records"):
            label, runs = found.pop("controller"), found.pop("runs")
            row = rows.setdefault(
                label, {"controller": label, "runs": runs, "reads_simulator": False}
            )
            row["reads_simulator"] |= label in table.attrs["read_simulator"]
            valid = bool(board.is_valid(found))
            row[preset] = found | {"scenario": table.attrs["scenario"], "valid": valid}
    for row in rows.values():
        tasks = {preset: row[preset] for preset in board.presets}
        row["score"] = math.prod(task["edp_ratio"] for task in tasks.values()) ** (1 / len(tasks))
        row["valid"] = all(task["valid"] for task in tasks.values())
        row |= board.overall(tasks)
    ranked = [row["score"] for row in rows.values() if _is_ranked(row)]
    for row in rows.values():
        row["rank"] = 1 + sum(other < row["score"] for other in ranked) if _is_ranked(row) else None
    return list(rows.values())


def cells(entry: Entry, rows: list[dict[str, Any]]) -> tuple[list[str], list[list[str]]]:
    """The header and the lines of a table of rows, with the ranked ones first."""
    presets = entry.leaderboard.presets
    more = list(entry.leaderboard.overall({preset: rows[0][preset] for preset in presets}))
    lines = [
        [
            str(row["rank"] or "unranked"),
            row["controller"],
            f"{row['score']:.3f}",
            *(_with_interval(row[preset]) for preset in presets),
            *(f"{row[name]:.3f}" for name in more),
            _marks(row, presets),
        ]
        for row in sorted(rows, key=lambda row: (row["rank"] is None, row["score"]))
    ]
    tasks, others = (f"EDP, {name}" for name in presets), (name.replace("_", " ") for name in more)
    return ["rank", "controller", "score", *tasks, *others, "marks"], lines


def _check_fit(entry: Entry, controllers: Controllers, allow_pickle: bool) -> None:
    """Builds every row for the later tasks, so that a misfit is refused before any is played."""
    for preset in entry.leaderboard.presets[1:]:
        source = Source(entry.id, entry.load_scenario(preset), entry.placement(), "val")
        for label, runs in by_label(controllers, entry.baseline).items():
            try:
                for run in runs:
                    Player(source, run, allow_pickle=allow_pickle)
            except InputError as error:
                raise InputError(f"{label!r} on the task {preset!r}: {error}") from error


def _is_ranked(row: dict[str, Any]) -> bool:
    return row["valid"] and not row["reads_simulator"]


def _with_interval(task: dict[str, Any]) -> str:
    low, high = task["edp_ci95"]
    return f"{task['edp_ratio']:.3f}" + ("" if math.isnan(low) else f" ({low:.3f} to {high:.3f})")


def _marks(row: dict[str, Any], presets: tuple[str, ...]) -> str:
    invalid = ", ".join(preset for preset in presets if not row[preset]["valid"])
    marks = invalid and f"invalid on {invalid}", row["reads_simulator"] and "reads the simulator"
    return "; ".join(filter(None, marks))


def _report_part(report: Callable[[float], None], done: int, parts: int, share: float) -> None:
    report((done + share) / parts)
