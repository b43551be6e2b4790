"""The episodes and training seeds behind a comparison's rows, as DataFrames."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd


class Details(pd.DataFrame):
    """A DataFrame that can sit in another's `attrs`, which pandas compares in `concat`."""

    def __eq__(self, other: object) -> Any:
        return self.equals(other) if isinstance(other, Details) else super().__eq__(other)

    def __deepcopy__(self, memo: Any = None) -> "Details":
        return Details(self.copy())


def episode_details(tables: Mapping[tuple[str, str], np.ndarray]) -> Details:
    """A row for each placement, controller, training seed and episode."""
    keyed = {
        (*key, run): pd.DataFrame(episodes)
        for key, table in tables.items()
        for run, episodes in enumerate(table)
    }
    joined = pd.concat(keyed, names=["placement", "controller", "run", None])
    frame = joined.droplevel(-1).reset_index()
    return Details(frame if frame["placement"].iloc[0] else frame.drop(columns="placement"))
