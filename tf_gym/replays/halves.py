"""A record's two halves: rules are chosen on the first, and tested on the second."""

import numpy as np

from tf_gym.replays.jobs import Chosen
from tf_gym.replays.outcomes import Outcome
from tf_gym.support.errors import InputError

FEWEST_JOBS = 10
# Records are in whole seconds, so a job with less left than this has ended.
_LEAST_LEFT_S = 1.0


def check_halves(chosen: Chosen) -> None:
    """Raises if the jobs are too few to be halved."""
    if len(chosen.jobs) < FEWEST_JOBS:
        raise InputError(
            f"--policy-out chooses rules on half of the jobs and tests them on the rest, and "
            f"{len(chosen.jobs)} are too few for that. Give at least {FEWEST_JOBS}, or try --caps."
        )


def halves(chosen: Chosen, static: Outcome) -> tuple[Chosen, Chosen]:
    """The half of the jobs that start first with no control, and all that runs from then on.

    The second half opens with what is left of the jobs that are still running, services among them.
    Without those it would be the record of an emptier site. Jobs that start together stay together.
    """
    order = np.argsort(static.start_s, kind="stable")
    middle, steps = len(order) // 2, np.flatnonzero(np.diff(static.start_s[order])) + 1
    split = steps[abs(steps - middle).argmin()] if len(steps) else middle
    early, late = np.sort(order[:split]), np.sort(order[split:])
    from_s = float(static.start_s[order[split]])
    start_s, end_s = static.start_s[early], static.end_s[early]
    is_running = (start_s < from_s) & (end_s > from_s + _LEAST_LEFT_S)
    later = chosen.part(np.append(early[is_running], late), from_s)
    share_left = (end_s[is_running] - from_s) / (end_s - start_s)[is_running]
    # The time limit shrinks alike, so that the same slowdown passes it.
    for field in "duration_s", "time_limit_s":
        later.jobs[field][: len(share_left)] *= share_left
    return chosen.part(early), later
