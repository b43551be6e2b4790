"""Reading a job trace in any supported format."""

import warnings
from collections.abc import Sequence
from dataclasses import fields

from tf_gym.importers import job_json, job_tables, slurm
from tf_gym.importers.jobs import JobLog
from tf_gym.importers.json_lists import is_json
from tf_gym.importers.streams import PathLike, Progress, open_text
from tf_gym.importers.tables import find_layout, locate
from tf_gym.support.errors import InputError
from tf_gym.workload.trace import Trace


def read_trace(path: PathLike, columns: Sequence[str] | None = None) -> Trace:
    """Reads the GPU jobs of a log, whose format is detected. Running ones count up to the export.

    Args:
        path: sacct's output, a public job log or our own CSV, perhaps gzipped.
        columns: The file's fields, in order. They replace its header, if it has one.

    Raises:
        ValueError: The file is unreadable or ambiguous, or holds no such job.
    """
    return detect_and_read(path, columns)[1]


def detect_and_read(path: PathLike, columns: Sequence[str] | None = None) -> tuple[str, Trace]:
    """As `read_trace`, with the name of the format first."""
    name, log = read_job_log(path, columns)
    return name, Trace(**{field.name: getattr(log, field.name) for field in fields(Trace)})


def read_job_log(
    path: PathLike, columns: Sequence[str] | None = None, progress: Progress = None
) -> tuple[str, JobLog]:
    """As `detect_and_read`, with the GPUs that the file names, which no trace stores."""
    known = slurm.COLUMNS | job_tables.COLUMNS
    with open_text(path, progress) as stream:
        if is_json(stream):
            if columns:
                warnings.warn(f"--columns has no effect on {path}: it is JSON.", stacklevel=1)
            return job_json.read_job_json(stream)
        layout = find_layout(stream, known, columns)
        if layout is None or len(set(locate(layout, known).values())) < 2:
            raise InputError(
                f"{path} has no header of a job trace, such as job_id,submit_s,gpus,duration_s. "
                "Name its fields with tf-gym import trace --columns, or export jobs with: "
                f"{slurm.SACCT_COMMAND}"
            )
        if slurm.is_slurm(layout):
            name = "Supercloud CSV" if "tresalloc" in layout.names else "sacct"
            return name, slurm.read_slurm_table(stream, layout)
        return job_tables.format_name(layout), job_tables.read_job_table(stream, layout)
