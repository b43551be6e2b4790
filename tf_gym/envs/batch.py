"""Episodes side by side in one array: the state that the single and vector fronts share."""

import importlib
import math
import threading
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tf_gym.cluster.fabric import build_fabric
from tf_gym.compiled.processor import CACHE_LINE_BYTES
from tf_gym.envs.episode import Episode, Progress, episode_kernel
from tf_gym.envs.spaces import graph_sizes, layout_of
from tf_gym.scenario.scenario import Scenario
from tf_gym.scheduling.pools import EpisodePool, episode_pool
from tf_gym.sim.build import episode_world
from tf_gym.sim.engine import Engine
from tf_gym.sim.sensors import blank_messages
from tf_gym.sim.state import World
from tf_gym.support.errors import InputError
from tf_gym.support.records import with_attributes
from tf_gym.tasks.graph import GRAPH_FEATURES, as_graph
from tf_gym.tasks.keywords import Keywords
from tf_gym.tasks.scoreboard import SUMMED, Scoreboard, worst_slowdown
from tf_gym.tasks.task import Task
from tf_gym.workload.runs import Window

MAX_BATCH_BYTES = 16 * 2**30
_SPLIT_SALT = {"train": 1, "val": 2, "test": 3}
_HISTORY_BYTES = 2**14


class Source(NamedTuple):
    """Where an environment's episodes come from."""

    scenario: Scenario
    placement: Any
    split: str


class Batch:
    """The rows that the kernel works on, and the pools that refill them.

    Environments take the sources in turn. All must have the same spaces.

    Attributes:
        rows: uint8 (envs, bytes). Replaced when a window needs more room, so keep no views.
        play: The kernel.
        episodes: The number of each row's.
        lock: Whoever changes the rows holds it.
    """

    def __init__(
        self, task: Task, engine: Engine, sources: Sequence[Source], keywords: Keywords, envs: int
    ) -> None:
        self.sources, self.keywords = list(sources), keywords
        self._modules = task.__name__, engine.__name__
        self.episodes = np.zeros(envs, np.int64)
        self._graph_sizes = graph_sizes(sources[0].scenario)
        sizes = {graph_sizes(source.scenario) for source in sources}
        if keywords.observations == "graph" and len(sizes) > 1:
            raise InputError(
                "Under observations='graph', a batch's scenarios must have as many GPUs, and as "
                "many racks and pods, as each other. Give each size a batch of its own."
            )
        self._connect()
        blanks = [self._blank_row(source.scenario) for source in sources]
        self._spans = [Episode.spans(blank) for blank in blanks]
        self._history_at = max(map(len, blanks))
        # Both records start every episode as they are here.
        self._starts = [blank[: self._spans[0]["board"].stop].copy() for blank in blanks]
        self._check_size(envs)
        self.rows = np.zeros((envs, _aligned(self._history_at + _HISTORY_BYTES)), np.uint8)
        for turn, blank in enumerate(blanks):
            self.rows[turn :: len(blanks), : len(blank)] = blank

    def source(self, index: int) -> Source:
        """An environment's source."""
        return self.sources[index % len(self.sources)]

    def pool(self, index: int) -> EpisodePool:
        """Where an environment's episodes come from."""
        return self._pools[index % len(self.sources)]

    def load(self, index: int, episode: int) -> int:
        """Writes an episode to a row, for `play` to begin. Returns its length in actions."""
        source, window = self.source(index), self.pool(index).window(episode)
        start = self._starts[index % len(self.sources)]
        self.rows[index, : len(start)] = start
        self.set_history(index, window)["seed"] = _seed_of(episode, source.split)
        self.episodes[index] = episode
        return -(-source.scenario.control.episode_steps // self.keywords.hold)

    def set_history(self, index: int, window: Window) -> Progress:
        """Gives a row the runs that it is to start, none of which has started."""
        runs, pieces = window.runs.tobytes(), window.pieces.tobytes()
        at, end = self._history_at, self._history_at + len(runs) + len(pieces)
        if end > self.rows.shape[1]:
            room = _aligned(2 * (end - self.rows.shape[1]))
            self.rows = np.pad(self.rows, ((0, 0), (0, room)))
        self.rows[index, at:end] = np.frombuffer(runs + pieces, np.uint8)
        head = self._table(index, "head").view(Progress.dtype)[0]
        head["runs_at"], head["pieces_at"], head["end_at"] = at, at + len(runs), end
        head["next_run"] = 0
        return head

    def pause(self) -> None:
        """Makes the next `play` begin the fresh episodes without stepping the others."""
        self.rows[:, self._spans[0]["head"]].view(Progress.dtype)["paused"] = True

    def present(self, flat: np.ndarray, indices: np.ndarray | slice = slice(None)) -> Any:
        """Some environments' flat observations, (len(indices), size), as the keywords ask."""
        if self.keywords.observations == "flat":
            return flat
        leaders = self._columns("leader")[indices]
        if self.keywords.observations == "graph":
            return as_graph(self.readings(indices), leaders, self._graph_sizes)
        if len(self._readers) == 1:
            return self._readers[0].read(flat, leaders)
        turns = np.arange(len(self.rows))[indices] % len(self._readers)
        out = np.empty((*leaders.shape, len(self.task.ROW_FEATURES)), np.float32)
        for turn in np.unique(turns):
            out[turns == turn] = self._readers[turn].read(
                flat[turns == turn], leaders[turns == turn]
            )
        return out

    def action_masks(self) -> np.ndarray:
        """Each environment's, (envs, choices)."""
        if self.keywords.actions != "discrete":
            raise InputError("Only discrete actions have masks. Pass actions='discrete'.")
        return self.task.masks(self._columns("leader").copy(), self._columns("rack").copy())

    def board(self, index: int) -> Scoreboard:
        """A row's sums so far."""
        return self._table(index, "board").view(Scoreboard.dtype)[0]

    def world(self, index: int) -> np.ndarray:
        """A row's controlled cluster."""
        return self._table(index, "own")

    def twin(self, index: int) -> np.ndarray:
        """A row's twin."""
        return self._table(index, "twin")

    def telemetry(self, index: int) -> np.ndarray:
        """A row's last Telemetry."""
        return self._table(index, "telemetry")

    def readings(self, indices: np.ndarray | slice = slice(None)) -> np.ndarray:
        """A copy of some rows' last Telemetry, (len(indices), bytes)."""
        return np.stack([self.telemetry(i) for i in np.arange(len(self.rows))[indices]])

    def is_started(self, index: int) -> bool:
        """Whether a row has begun an episode."""
        return bool(World(self.world(index)).head["readings"])

    def outcome(self, index: int) -> dict[str, float] | None:
        """A row's sums, once its episode has ended. `baseline_*` are the twin's."""
        board, episode = self.board(index), int(self.episodes[index])
        if board["steps"] < self.source(index).scenario.control.episode_steps:
            return None
        return {
            "episode": episode,
            "history": self.pool(index).history_of(episode),
            **dict(zip(SUMMED, board["episode"].item(), strict=True)),
            "worst_job_slowdown": worst_slowdown(with_attributes(board)),
        }

    def _table(self, index: int, name: str) -> np.ndarray:
        turn = range(len(self.rows))[index] % len(self.sources)
        return self.rows[index, self._spans[turn][name]]

    def _columns(self, name: str) -> np.ndarray:
        """A table with an int32 for each node. Those lie at the same place in every row."""
        return self.rows[:, self._spans[0][name]].view(np.int32)

    def _blank_row(self, scenario: Scenario) -> np.ndarray:
        world, layout = episode_world(scenario), layout_of(self.task, scenario)
        row = Episode.allocate(
            leader=np.full(layout.nodes, -1),
            rack=build_fabric(scenario.cluster).node_rack,
            action=layout.nodes * self.task.NODE_ACTIONS,
            frames=layout.frames_size,
            own=world,
            twin=world,
            memory=self.task.blank_memory(layout.nodes, len(World(world).slot)),
            moving=2 * len(World(world).job),
            **blank_messages(world),
        )
        e, control = Episode(row), scenario.control
        e.head["episode_steps"], e.head["stack"] = control.episode_steps, control.stack
        e.head["hold"], e.head["discrete"] = self.keywords.hold, self.keywords.actions == "discrete"
        e.head["fresh"], e.board["additive"] = True, self.keywords.reward == "additive"
        e.board["max_slowdown"] = control.max_slowdown or math.inf
        return row

    def _check_size(self, envs: int) -> None:
        layout = layout_of(self.task, self.sources[0].scenario)
        shown = layout.nodes * len(self.task.ROW_FEATURES) if self._readers else layout.size
        if self.keywords.observations == "graph":
            sizes = self._graph_sizes._asdict().items()
            shown = sum(size * (len(GRAPH_FEATURES[kind]) + 4) for kind, size in sizes)
        # Besides its row, each has the flat observation, the last one shown, and its space's
        # bounds, which are two floats and two flags a value.
        size = envs * (self._history_at + _HISTORY_BYTES + 4 * layout.size + (4 + 10) * shown)
        if size > MAX_BATCH_BYTES:
            raise InputError(
                f"{envs:,} environments of this scenario need {size / 2**30:,.0f} GiB, over the "
                f"limit of {MAX_BATCH_BYTES // 2**30}. Use fewer."
            )

    def _connect(self) -> None:
        """Finds all that is shared with other batches, or cannot be copied."""
        modules: list[Any] = [importlib.import_module(name) for name in self._modules]
        self.task: Task = modules[0]
        self.engine: Engine = modules[1]
        self.play, self.lock = episode_kernel(*modules), threading.Lock()
        self._pools = [episode_pool(*source) for source in self.sources]
        rows = self.sources if self.keywords.observations == "rows" else ()
        width = len(self.task.NODE_FEATURES)
        self._readers = [self.task.row_reader(source.scenario, width) for source in rows]

    def __deepcopy__(self, memo: dict[int, Any]) -> "Batch":
        # All else is never changed, and a copy of a user's placement would need a new pool.
        copied = object.__new__(Batch)
        vars(copied).update(vars(self), rows=self.rows.copy(), lock=threading.Lock())
        copied.episodes = self.episodes.copy()
        return copied

    def __getstate__(self) -> dict[str, object]:
        connected = ("task", "engine", "play", "lock", "_pools", "_readers")
        return {name: value for name, value in vars(self).items() if name not in connected}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self._connect()


def _seed_of(episode: int, split: str) -> int:
    return (4 * int(episode) + _SPLIT_SALT[split]) % 2**63


def _aligned(size: int) -> int:
    # Whole cache lines, so that threads on neighbouring rows never share one.
    return CACHE_LINE_BYTES * -(-size // CACHE_LINE_BYTES)
