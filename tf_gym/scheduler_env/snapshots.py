"""An episode's jobs and racks, as Python reads them."""

from typing import NamedTuple

import numpy as np

from tf_gym.scenario.catalogues import models_of
from tf_gym.scheduler_env.state import PAUSED, Episode
from tf_gym.scheduling.dispatch_state import PRIORITIES, JobQueue
from tf_gym.scheduling.interface import Setup

IDLE, PAUSE = -1, PRIORITIES


class ScheduledJob(NamedTuple):
    """What a scheduler knows of a job.

    Attributes:
        job_id: Its position in its trace, or among the generated jobs.
        end_s: NaN until it has finished. Times count from the episode's first submission.
        nodes: Those on which it holds GPUs now.
        settings: Its latest action.
    """

    job_id: int
    model: str
    gpus: int
    submit_s: float
    time_limit_s: float
    end_s: float
    nodes: tuple[int, ...]
    paused: bool
    settings: tuple[int, int, int, int]


class Snapshot(NamedTuple):
    """One moment.

    Attributes:
        gpu_priority: That of the job on each GPU, or `IDLE` or `PAUSE`, in node order, (gpus,).
        waiting_gpus, waiting_jobs: For each priority, (priorities,).
    """

    now_s: float
    gpu_priority: np.ndarray
    waiting_gpus: np.ndarray
    waiting_jobs: np.ndarray


def jobs_of(setup: Setup, buffer: np.ndarray) -> list[ScheduledJob]:
    """The jobs that have arrived."""
    e, models = Episode(buffer), list(models_of(setup.scenario))
    q = JobQueue(e.queue)
    columns = ["job_id", "model", "gpus", "submit_s", "time_limit_s"]
    return [
        ScheduledJob(
            job_id,
            models[model],
            gpus,
            submit_s,
            time_limit_s,
            end_s=float(e.account["end_s"][index]),
            nodes=tuple(_pieces(q, index)["node"].tolist()),
            paused=bool(e.account["state"][index] == PAUSED),
            settings=q.job["settings"][index].item(),
        )
        for index, (job_id, model, gpus, submit_s, time_limit_s) in enumerate(
            setup.jobs[columns][: q.head["arrived"]].tolist()
        )
    ]


def snapshot_of(buffer: np.ndarray) -> Snapshot:
    """The present moment of an episode."""
    e = Episode(buffer)
    q = JobQueue(e.queue)
    sizes = np.asarray(q.cell_size[: len(q.cell_free_mask)])
    slots = np.arange(sizes.max())
    by_node = np.full((len(sizes), len(slots)), IDLE, np.int8)
    present = np.asarray(q.present[: q.head["present"]])
    priority, waits = q.job["settings"]["priority"][present], q.job["pieces"][present] == 0
    shown = np.where(e.account["state"][present] == PAUSED, PAUSE, priority)
    for index, value in zip(present[~waits].tolist(), shown[~waits].tolist(), strict=True):
        for node, mask in _pieces(q, index).tolist():
            by_node[node, mask >> slots & 1 == 1] = value
    return Snapshot(
        float(q.head["now_s"]),
        by_node[slots < sizes[:, None]],
        np.bincount(priority, q.job["gpus"][present] * waits, PRIORITIES),
        np.bincount(priority, waits, PRIORITIES),
    )


def _pieces(q: JobQueue, index: int) -> np.ndarray:
    first = q.job["first_piece"][index]
    return np.asarray(q.piece[first : first + q.job["pieces"][index]])
