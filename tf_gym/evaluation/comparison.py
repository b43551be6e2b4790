"""Comparing controllers and placements on the same episodes."""

import inspect
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm import tqdm  # tqdm.auto warns in a notebook that lacks ipywidgets.

from tf_gym.evaluation import request
from tf_gym.evaluation.comparison_folder import ComparisonFolder, claimed_folder, keyed
from tf_gym.evaluation.episodes import episode_numbers
from tf_gym.evaluation.parallel import check_workers
from tf_gym.evaluation.request import Controllers
from tf_gym.evaluation.runner import Pair, Runner
from tf_gym.evaluation.statistics import FEW_HISTORIES, summarize
from tf_gym.ids.entry import Entry
from tf_gym.ids.registry import entry_of
from tf_gym.scenario.loading import ScenarioLike
from tf_gym.scheduling.custom import settled

if TYPE_CHECKING:
    import pandas as pd


def compare(
    controllers: Controllers | None = None,
    *,
    scenario: ScenarioLike | None = None,
    trace: str | os.PathLike[str] | None = None,
    placements: Sequence[Any] | Mapping[str, Any] | None = None,
    baseline: str | None = None,
    episodes: int = 256,
    seed: int = 0,
    split: str = "test",
    logdir: str | os.PathLike[str] | None = None,
    workers: int = 1,
    ray: str | None = None,
    on_progress: Callable[[float], None] | None = None,
    wrappers: Mapping[str, Callable[[Any], Any]] | None = None,
    keywords: Mapping[str, Mapping[str, Any]] | None = None,
    allow_pickle: bool = False,
    engine: str | None = None,
    env: str | None = None,
) -> "pd.DataFrame":
    """Plays every controller under every placement on the same episodes.

    For the controllers, scenario, placements and baseline, None stands for the id's default.

    Args:
        controllers: By label, what `load_controller` takes, or a list of those, one for each
            training seed. A list of names labels itself.
        scenario: A preset's name, a TOML path, a nested dict of overrides, or a `Scenario`.
        trace: A job trace to use instead of generated jobs.
        placements: Names or functions, in a list or by name. `edp_vs_first` is against `static`
            under the first.
        baseline: The label, name or run folder that `edp_ratio` is against.
        episodes: How many each controller plays under each placement.
        seed: Chooses the episodes.
        split: `test` to report; `val` while still choosing between models.
        logdir: Where to save CSVs and TensorBoard runs, each row as it finishes. If it holds
            anything, a new folder inside it is used. None saves nothing.
        workers: Processes on this machine.
        ray: The address of a Ray cluster to use instead.
        on_progress: Is told the share done. Without it, a long comparison shows a bar.
        wrappers: By label, a function that wraps the environment of that row.
        keywords: By label, that environment's `observations`, `actions`, `reward` and `hold`. An
            SB3 model knows its own, unless a wrapper replaced its observation space.
        allow_pickle: Whether to load SB3's zips, which can run any code.
        engine: `exact` or `averaged`, in place of the scenario's.
        env: The environment id, by default `Thunderfield-v0`.

    Returns:
        A row for each placement and controller; docs/comparing.md defines the columns. Its
        `attrs` hold `scenario` (the fingerprint), `split`, `seed`, `episodes`, `histories`,
        `baseline`, `skipped` (a trace's unused jobs, by reason), `read_simulator` (the labels that
        read or copied it), `logdir` (the folder used), and the DataFrames `per_episode` and
        `per_seed`.
    """
    import pandas as pd

    from tf_gym.evaluation.details import Details, episode_details

    entry = entry_of(env)
    settings, kept = entry.load_scenario(scenario, trace, engine), entry.baseline
    numbers = episode_numbers(episodes, seed)
    check_workers(workers, ray)
    shown = request.by_label(entry.compared if controllers is None else controllers, kept)
    places = _placements(entry, placements)
    baseline = request.label_of(kept if baseline is None else baseline)
    wrapped = request.for_labels(wrappers, "wrappers", shown, kept)
    asked = request.for_labels(keywords, "keywords", shown, kept)
    played = {kept: [kept], baseline: [baseline], **shown}
    runner = Runner(settings, split, played, places, wrapped, asked, allow_pickle, entry.id)
    wanted = [(placement, label) for placement in places for label in shown]
    # References go first, so that each later row is whole as soon as its episodes are.
    first = (next(iter(places)), kept)
    pairs = [first, *((p, label) for p in places for label in (baseline, *shown))]
    pairs = list(dict.fromkeys(pairs))
    # Building them all now finds a bad name or file before any time is spent.
    for player in runner.players(pairs).values():
        player.advise()
    fingerprint, histories = settings.fingerprint(), 0

    scores = _Scores(entry, baseline, first, settings.control.max_slowdown)
    with ExitStack() as stack:
        path = folder = None
        if logdir is not None:
            path = stack.enter_context(claimed_folder(Path(logdir)))
            folder = ComparisonFolder(path, runner, pairs, int(seed))
        report = on_progress or stack.enter_context(_progress_bar())
        finished = runner.play(pairs, numbers, workers, ray, report)
        for pair, table in stack.enter_context(closing(finished)):
            histories = histories or _count_histories(table[0])
            _warn_if_identical(pair[1], played[pair[1]], table)
            fresh = scores.add(pair, table, wanted)
            if folder:
                folder.save(_ordered(scores.tables, pairs), _ordered(scores.rows, wanted), fresh)

    frame = pd.DataFrame(_ordered(scores.rows, wanted).values())
    frame.attrs = {
        "scenario": fingerprint,
        "split": split,
        "seed": int(seed),
        "episodes": len(numbers),
        "histories": histories,
        "baseline": baseline,
        "skipped": dict(runner.player(first).env.skipped),
        "read_simulator": sorted(runner.peeked),
        "logdir": path and str(path),
        "per_episode": episode_details(_ordered(scores.tables, pairs)),
        "per_seed": Details(list(scores.by_seed(wanted))),
    }
    return frame


class _Scores:
    """The episodes played so far, and the rows that they complete."""

    def __init__(
        self, entry: Entry, baseline: str, first: Pair, max_slowdown: float | None
    ) -> None:
        self._entry = entry
        self._baseline, self._first, self._max_slowdown = baseline, first, max_slowdown or np.inf
        self.tables: dict[Pair, np.ndarray] = {}
        self.rows: dict[Pair, dict[str, Any]] = {}

    def add(self, pair: Pair, table: np.ndarray, wanted: Sequence[Pair]) -> list[Pair]:
        """Takes a pair's (seeds, episodes). Returns the wanted rows that are now whole."""
        self.tables[pair] = table
        fresh = {
            key: self._row(key, self.tables[key], {"runs": len(self.tables[key])})
            for key in wanted
            if key not in self.rows
            and {key, (key[0], self._baseline), self._first} <= set(self.tables)
        }
        self.rows |= fresh
        return list(fresh)

    def by_seed(self, wanted: Sequence[Pair]) -> Iterator[dict[str, Any]]:
        """A row for each training seed."""
        for key in wanted:
            for run, episodes in enumerate(self.tables[key]):
                yield self._row(key, episodes, {"run": run})

    def _row(self, key: Pair, table: np.ndarray, runs: dict[str, int]) -> dict[str, Any]:
        references = self.tables[key[0], self._baseline], self.tables[self._first]
        row = keyed(key) | summarize(table, *references, self._entry) | runs
        if "worst_job_slowdown" in self._entry.columns:
            over = table["worst_job_slowdown"] > self._max_slowdown
            row["over_budget_share"] = float(over.mean())
        return row


def _placements(entry: Entry, given: Any) -> dict[str, Any]:
    if not entry.placements:
        return {"": entry.placement(given)}
    named = request.by_name(entry.placements if given is None else given, "placements")
    return {name: settled(placement) for name, placement in named.items()}


@contextmanager
def _progress_bar() -> Iterator[Callable[[float], None]]:
    """A bar on standard error, which a quick comparison never shows."""
    shape = "Comparing: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    # A log keeps every redrawing.
    every_s = 0.2 if sys.stderr and sys.stderr.isatty() else 3
    with tqdm(total=1000, bar_format=shape, delay=2, mininterval=every_s, leave=False) as bar:
        yield lambda share: bar.update(int(1000 * share) - bar.n)


def _ordered(values: Mapping[Pair, Any], order: Sequence[Pair]) -> dict[Pair, Any]:
    return {key: values[key] for key in order if key in values}


def _warn_if_identical(label: str, runs: Sequence[Any], table: np.ndarray) -> None:
    if len({episodes.tobytes() for episodes in table}) == len(table):
        return
    cause = "They may be copies, or have learned the same constant action."
    if any(inspect.isfunction(run) for run in runs):
        cause = (
            "If they are `[lambda env: m for m in models]`, each lambda has the last model: pass "
            "the models themselves."
        )
    warnings.warn(
        f"Some runs of {label!r} play identically, so its interval may be too narrow. {cause}",
        stacklevel=3,
    )


def _count_histories(table: np.ndarray) -> int:
    """How many are behind a table's episodes. It warns if they are few."""
    histories = len(np.unique(table["history"]))
    if histories >= FEW_HISTORIES:
        return histories
    cause = (
        "All episodes come from one history, which is too few for an interval."
        if histories == 1
        else f"The episodes come from only {histories} histories, so the intervals are rough."
    )
    remedy = "Play more episodes." if histories == len(table) else "Use a longer trace."
    warnings.warn(f"{cause} {remedy}", stacklevel=3)
    return histories
