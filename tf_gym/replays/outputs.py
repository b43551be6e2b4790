"""What a replay hands over. Its files are checked before the work, and never overwritten."""

import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tf_gym.evaluation.request import STATIC
from tf_gym.replays.advice import advise
from tf_gym.replays.limits import PLAN_COLUMNS
from tf_gym.replays.plans import Plan
from tf_gym.replays.results import Replay
from tf_gym.support.errors import InputError
from tf_gym.support.files import check_new_csv, refuse_overwrite, write_csv, write_text
from tf_gym.support.text import one_line


class Outputs(NamedTuple):
    """Where to write each file, or None."""

    jobs_out: Path | None = None
    plan_out: Path | None = None
    report: Path | None = None
    power_out: Path | None = None
    policy_out: Path | None = None

    def check(self, plan: Plan) -> None:
        """Raises if any of them could not be written once the work is done."""
        questions = plan.questions
        has_answers = plan.has_control or self.policy_out or questions.feed_kw is not None
        if (self.plan_out and not plan.has_control) or (self.report and not has_answers):
            raise InputError(
                "--report and --plan-out describe control, and this replay has none. Give --caps, "
                "--policy or --controllers, without --nominal."
            )
        if self.report and self.report.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"{self.report} would hold a web page. End the name in .html.")
        if self.policy_out and self.policy_out.suffix.lower() != ".toml":
            raise InputError(f"{self.policy_out} would hold a policy. End the name in .toml.")
        if not self.report and (idle := questions.tariff.idle_options()):
            warnings.warn(
                f"With no price or carbon, {' and '.join(idle)} can have no effect.", stacklevel=3
            )
        paths = [path for path in self if path]
        if len({path.resolve() for path in paths}) < len(paths):
            raise InputError("Two of the outputs share a file. Name one for each.")
        for path in paths:
            _check_writable(path)
            (refuse_overwrite if path in (self.report, self.policy_out) else check_new_csv)(path)

    def write(self, result: Replay) -> list[Path]:
        """Writes and returns those that the finished rows can fill. A fault stops no other."""
        writers: list[tuple[Path | None, Callable[[Path], None]]] = [
            (self.jobs_out, lambda path: _write_table(path, result.JOB_COLUMNS, result.job_rows())),
            (self.power_out, lambda p: _write_table(p, result.POWER_COLUMNS, result.power_rows())),
        ]
        if found := result.found:
            writers.append((self.policy_out, lambda path: write_text(path, found.policy.as_toml())))
        if result.is_whole or any(case.controller != STATIC for case, _, _ in result.pairs()):
            writers += [
                (self.plan_out, lambda path: _write_table(path, PLAN_COLUMNS, result.plan_rows())),
                (self.report, lambda path: _write_report(path, result)),
            ]
        written, faults = [], []
        for path, write in writers:
            try:
                if path:
                    refuse_overwrite(path, "It appeared during the replay, and is left as it is.")
                    write(path)
                    written.append(path)
            except InputError as error:
                faults.append(str(error))
        if faults:
            raise InputError(" ".join(faults))
        return written


def facts_of(result: Replay) -> dict[str, Any]:
    """What holds for all of a replay's rows, as plain values."""
    tariff, found = result.runner.plan.questions.tariff, None
    if result.found:
        policy, chosen_on, later = result.found
        found = {
            "rules": policy.model_dump(mode="json", exclude_none=True)["rules"],
            "chosen_on_jobs": chosen_on,
            "tested_from_s": later.chosen.origin_s,
            "rows": later.rows(),
        }
    return {
        "nominal": result.runner.plan.nominal,
        "skipped": result.chosen.skipped,
        "engine": result.runner.shortcuts.engine,
        "notes": result.notes,
        "currency": tariff.currency,
        "advice": advise(result, tariff).summary(),
        "found_policy": found,
    }


def _write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """With control characters spelt out, so that a name cannot forge a line or steer a terminal."""
    write_csv(path, header, ([one_line(c) if isinstance(c, str) else c for c in r] for r in rows))


def _write_report(path: Path, result: Replay) -> None:
    # Matplotlib is slow to load.
    from tf_gym.replays.report.page import render

    write_text(path, render(result))


def _check_writable(path: Path) -> None:
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder. Name a file.")
    folder = next(parent for parent in path.resolve().parents if os.path.exists(parent))
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise InputError(
            f"Cannot write {path}: {folder} is no folder that you may write to. Choose another."
        )
