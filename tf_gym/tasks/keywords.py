"""The four keywords that say how a task is presented."""

from typing import NamedTuple

import numpy as np

from tf_gym.support.errors import InputError, unknown

MAX_HOLD = 1_000_000
_VALUES = {
    "observations": ("flat", "rows", "graph"),
    "actions": ("nodes", "discrete"),
    "reward": ("ratio", "additive"),
}


class Keywords(NamedTuple):
    """docs/environment.md explains each."""

    observations: str = "flat"
    actions: str = "nodes"
    reward: str = "ratio"
    hold: int = 1

    def checked(self) -> "Keywords":
        """Itself with plain values, or an error that names the bad one."""
        for name, known in _VALUES.items():
            value = getattr(self, name)
            if not isinstance(value, str) or value not in known:
                raise unknown(f"value of {name},", value, known)
        whole = isinstance(self.hold, int | np.integer) and not isinstance(self.hold, bool)
        if not whole or not 1 <= self.hold <= MAX_HOLD:
            raise InputError(
                f"hold must be a whole number of steps from 1 to {MAX_HOLD:,}, not {self.hold!r}."
            )
        return self._replace(hold=int(self.hold))

    def changed(self, *names: str) -> str:
        """Those of the named keywords that are not the defaults, as they would be typed."""
        values, plain = self._asdict(), Keywords()._asdict()
        return ", ".join(
            f"{name}={values[name]!r}" for name in names if values[name] != plain[name]
        )
