"""A table of measurements as a search problem: running a candidate looks up its row."""

import unicodedata
import warnings
from collections import defaultdict

import numpy as np

from tf_gym.companions.pareto.measurements import Measurements
from tf_gym.companions.pareto.problem import Problem, Sweep, Trial, check_candidates
from tf_gym.importers.layout import simplify
from tf_gym.support.errors import InputError, unknown

MAX_OTHER_JOBS = 256
MAX_NAMES_SHOWN = 20


def table_problem(table: Measurements, job: str | None = None) -> Problem:
    """The problem of one job in `table`: by default, the one with the most candidates."""
    rows = rows_by_job(table)
    job = next(iter(rows)) if job is None else job
    if job not in rows:
        # A job table has thousands of names: show those that contain the text, or the largest.
        names = [name for name in rows if job in name] or list(rows)
        raise unknown("job", job, names[:MAX_NAMES_SHOWN])
    if twins := [name for name in rows if name != job and _spelling(name) == _spelling(job)]:
        warnings.warn(
            f"{twins[0]!r} and {job!r} count as different jobs. If they are one, spell them alike.",
            stacklevel=2,
        )
    if len(rows[job]) < 2:
        raise InputError(
            f"Job {job!r} was measured at one setting only, which leaves nothing to choose. "
            "Add runs, or group the rows by other columns with --job-by."
        )
    check_candidates(len(rows[job]))
    others = [chosen for name, chosen in rows.items() if name != job and len(chosen) > 1]
    own = _sweep(table, rows[job])
    return Problem(
        job=job,
        knobs=table.knobs,
        settings=own.settings,
        measure=own.runs.__getitem__,
        other_jobs=lambda: [_sweep(table, chosen) for chosen in others[:MAX_OTHER_JOBS]],
    )


def rows_by_job(table: Measurements) -> dict[str, list[int]]:
    """One row for each setting of each job, jobs with the most settings first.

    Of repeated runs, the one with the median runtime stands for all.
    """
    repeats: dict[tuple[str, tuple[float, ...]], list[int]] = defaultdict(list)
    for row in np.lexsort((table.power_w.mean(axis=1), table.runtime_s)).tolist():
        repeats[table.job[row], tuple(table.settings[row])].append(row)
    rows: dict[str, list[int]] = defaultdict(list)
    for (job, _), same in sorted(repeats.items()):
        rows[job].append(same[len(same) // 2])
    return dict(sorted(rows.items(), key=lambda item: -len(item[1])))


def _spelling(name: str) -> str:
    return simplify(unicodedata.normalize("NFKC", name))


def _sweep(table: Measurements, rows: list[int]) -> Sweep:
    settings, power_w = table.settings[rows], table.power_w[rows]
    nodes = settings[:, [table.knobs.index("nodes")]] if "nodes" in table.knobs else 1.0
    telemetry = np.log(power_w / nodes)[..., None]
    runs = map(Trial, table.runtime_s[rows].tolist(), power_w.mean(axis=1).tolist(), telemetry)
    return Sweep(settings, list(runs))
