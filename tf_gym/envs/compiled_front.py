"""What the single and vector fronts of a compiled task share."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tf_gym.envs import arguments
from tf_gym.envs.batch import Batch, Source
from tf_gym.envs.front import Front
from tf_gym.envs.simulation import SimulatedView
from tf_gym.envs.spaces import describe_cluster
from tf_gym.ids.registry import entry_of
from tf_gym.scenario.scenario import Scenario
from tf_gym.sim.engine import Engine
from tf_gym.sim.engines import engine_of


class CompiledFront(SimulatedView, Front):
    """Plays episodes in a `Batch`. A subclass names its `env_id`, and may name an `_engine`."""

    env_id: str
    _simulation: Batch

    def __init__(
        self,
        num_envs: int,
        scenarios: Sequence[Scenario],
        placements: Sequence[Any],
        split: str,
        render_mode: str | None,
        keywords: Mapping[str, Any],
    ) -> None:
        self.render_mode = arguments.checked_render_mode(render_mode)
        entry = entry_of(self.env_id)
        checked = entry.keywords_with(keywords).checked()
        places = [entry.placement(one) for one in placements]
        sources = [
            Source(scenarios[turn % len(scenarios)], places[turn % len(places)], split)
            for turn in range(min(num_envs, math.lcm(len(scenarios), len(places))))
        ]
        dealt = [source.scenario for source in sources]
        super().__init__(describe_cluster(entry.id, dealt, checked, places[0], split))
        self._simulation = Batch(entry.task, self._engine, sources, checked, num_envs)
        for scenario in scenarios:
            arguments.warn_if_never_judged(scenario.control)

    @property
    def _engine(self) -> Engine:
        return engine_of(self.scenario)

    @property
    def skipped(self) -> Mapping[str, int]:
        """A trace's jobs that no episode holds, counted by reason."""
        return self._simulation.pool(0).skipped

    def outcome(self, index: int = 0) -> dict[str, float] | None:
        """The sums of the episode that has just ended, or None. `index` picks from a batch."""
        return self._simulation.outcome(index)

    def last_telemetry(self) -> np.ndarray:
        """The reading behind each environment's last observation, (envs, bytes)."""
        return self._simulation.readings()

    @contextmanager
    def _alone(self) -> Iterator[None]:
        if not self._simulation.lock.acquire(False):
            raise arguments.in_use()
        try:
            yield
        finally:
            self._simulation.lock.release()

    def _draw(self, index: int) -> Any:
        if self.render_mode is None:
            return None
        # Only those who draw wait for the drawing code to load.
        from tf_gym.envs.rendering import render

        return render(self, index, self.render_mode)
