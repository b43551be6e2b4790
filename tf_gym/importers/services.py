"""Marking a log's services, as `tf-gym import trace --service` asks."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tf_gym.importers.jobs import JobLog
from tf_gym.support.errors import InputError

FIELDS = ("partition", "qos", "tenant", "model", "job_id")


def mark_services(log: JobLog, conditions: Iterable[str]) -> JobLog:
    """The log, in which each job that meets any condition is a service.

    Args:
        log: Its own services stay so.
        conditions: Each like `partition=serve` or `qos=LS,Guaranteed`, in any letter case.
    """
    service = log.service.copy()
    for condition in conditions:
        key, _, listed = (part.strip() for part in condition.partition("="))
        field = "tenant" if key.lower() == "account" else key.lower()
        if field not in FIELDS or not listed:
            raise InputError(
                f"Cannot read --service {condition[:80]!r}. Write FIELD=VALUE, as in "
                f"partition=serve. The fields are {', '.join(FIELDS)}."
            )
        values = np.array([value.casefold() for value in getattr(log, field)], object)
        for name in map(str.strip, listed.split(",")):
            if not (matched := (values == name.casefold()) & (values != "")).any():
                present = sorted(set(getattr(log, field)) - {""})
                found = ", ".join(repr(value[:40]) for value in present[:10])
                remedy = f"The log has {found}." if present else f"Export a log that has {field}."
                raise InputError(f"--service: no job's {field} is {name[:80]!r}. {remedy}")
            service |= matched
    return replace(log, service=service)
