"""Playing several controllers under several placements on the same episodes."""

from collections import defaultdict
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tf_gym.controllers.loading import ControllerLike
from tf_gym.evaluation.batches import MOST_TOGETHER, usable_threads
from tf_gym.evaluation.parallel import as_finished
from tf_gym.evaluation.player import Player, Source
from tf_gym.ids.registry import register, registration_of
from tf_gym.scenario.scenario import Scenario
from tf_gym.support.errors import InputError

# Small enough to keep workers evenly busy, and large enough to repay building a controller.
_EPISODES_A_TASK = 8
# A placement's name, which is empty for an id that takes none, and a controller's label.
Pair = tuple[str, str]


@dataclass
class Runner:
    """Environments and controllers, each built once in a process.

    Attributes:
        controllers: For each label, what `Player` takes, once for each training seed.
        placements: What the names of users' own placements stand for.
        wrappers, keywords: For some labels, what `Player` takes.
        env: The environment id.
        peeked: The labels that have read or copied the simulator so far.
    """

    scenario: Scenario
    split: str
    controllers: Mapping[str, Sequence[ControllerLike]]
    placements: Mapping[str, Any] = field(default_factory=dict)
    wrappers: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    keywords: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    allow_pickle: bool = False
    env: str | None = None
    peeked: set[str] = field(default_factory=set)
    _players: dict[tuple[Pair, int], Player] = field(default_factory=dict)

    def source(self, placement: str) -> Source:
        """Where the episodes under a placement come from."""
        place = self.placements.get(placement, placement)
        return Source(registration_of(self.env).id, self.scenario, place, self.split)

    def player(self, pair: Pair, run: int = 0) -> Player:
        """That of one of a label's training seeds, under a placement."""
        if (pair, run) not in self._players:
            placement, label = pair
            self._players[pair, run] = Player(
                self.source(placement),
                self.controllers[label][run],
                self.keywords.get(label),
                self.wrappers.get(label),
                self.allow_pickle,
            )
        return self._players[pair, run]

    def players(self, pairs: Sequence[Pair]) -> dict[tuple[Pair, int], Player]:
        """All that are behind some pairs, by pair and training seed."""
        runs = ((pair, run) for pair in pairs for run in range(len(self.controllers[pair[1]])))
        return {key: self.player(*key) for key in runs}

    def play(
        self,
        pairs: Sequence[Pair],
        episodes: range,
        workers: int,
        ray_address: str | None,
        on_progress: Callable[[float], None] | None,
    ) -> Generator[tuple[Pair, np.ndarray], None, None]:
        """Yields each pair as it finishes, with its table, (seeds, episodes)."""
        tasks, here = [], workers == 1 and not ray_address
        together = MOST_TOGETHER * (usable_threads() if here else 1)
        for (pair, run), player in self.players(pairs).items():
            size = together if player.together else _EPISODES_A_TASK
            tasks += [(pair, run, episodes[i : i + size]) for i in range(0, len(episodes), size)]
        parts: dict[Pair, dict[int, np.ndarray]] = defaultdict(dict)
        left = {pair: len(episodes) * len(self.controllers[pair[1]]) for pair in pairs}
        total = sum(left.values())
        with closing(as_finished(self._play_block, tasks, workers, ray_address)) as finished:
            for index, (table, peeked) in finished:
                pair = tasks[index][0]
                parts[pair][index] = table
                left[pair] -= len(table)
                self.peeked.update([pair[1]] * peeked)
                if not left[pair]:
                    whole = np.concatenate([part for _, part in sorted(parts.pop(pair).items())])
                    yield pair, whole.reshape(-1, len(episodes))
                if on_progress:
                    on_progress(1 - sum(left.values()) / total)

    def _play_block(self, task: tuple[Pair, int, range]) -> tuple[np.ndarray, bool]:
        (placement, label), run, episodes = task
        try:
            player = self.player((placement, label), run)
            return player.play(episodes), player.env.unwrapped.peeked
        except InputError as error:
            where = f" under {placement}" if placement else ""
            raise InputError(f"{label!r}{where}: {error}") from error

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_players": {}, "registration": registration_of(self.env)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A worker has not run the line that registers a user's own id.
        register(*state.pop("registration"))
        vars(self).update(state)
