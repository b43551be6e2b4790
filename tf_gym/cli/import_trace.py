"""`tf-gym import trace`."""

import warnings
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tf_gym.cli.common import IntoOption, JsonOption, print_json, progress, say
from tf_gym.cli.import_report import say_site, say_skipped
from tf_gym.scenario.catalogues import models_of
from tf_gym.scenario.loading import load_scenario
from tf_gym.support.files import check_new_csv

if TYPE_CHECKING:
    from tf_gym.importers.jobs import JobLog
    from tf_gym.replays.host_fit import HostFit


def import_trace(
    file: Annotated[Path | None, typer.Argument(help="The job log, perhaps gzipped.")] = None,
    columns: Annotated[
        str | None, typer.Option(metavar="A,B", help="Every field, in place of any header.")
    ] = None,
    into: IntoOption = None,
    out: Annotated[Path | None, typer.Option(help="Write the jobs as a trace CSV.")] = None,
    as_json: JsonOption = False,
    services: Annotated[
        list[str] | None,
        typer.Option(
            "--service",
            metavar="FIELD=VALUE",
            help="Mark the jobs of a partition, qos or tenant as services. Repeatable.",
        ),
    ] = None,
) -> None:
    """Read a job log: sacct, Philly, Helios, Acme, Alibaba, Supercloud, Tiresias or our CSV.

    Without a file, print the sacct command that writes one.
    """
    from tf_gym.importers.job_tables import write_trace
    from tf_gym.importers.services import mark_services
    from tf_gym.importers.site import add_trace, mismatches
    from tf_gym.importers.site_gpu import adopt_gpu
    from tf_gym.importers.slurm import SACCT_COMMAND
    from tf_gym.importers.trace import read_job_log
    from tf_gym.workload.fitting import warn_of_unknown_models

    if file is None:
        if into or out or columns or services:
            raise typer.BadParameter("name the job log to read.")
        return print_json({"sacct_command": SACCT_COMMAND}) if as_json else say(SACCT_COMMAND)
    if out:
        check_new_csv(out)
    with progress(f"Reading {file.name}") as report:
        name, trace = read_job_log(file, columns.split(",") if columns else None, report)
    trace = mark_services(trace, services or ())
    if into:
        add_trace(into, trace, file.name)
    adopt_gpu(into, trace.gpu_names, file.name)
    scenario = load_scenario(into) if into else None
    if out:
        write_trace(out, trace)
    for doubt in mismatches(trace, scenario) if scenario else ():
        warnings.warn(doubt, stacklevel=1)
    warn_of_unknown_models(trace, models_of(scenario or load_scenario()))
    fit = _fit_hosts(trace, into, file.name) if into else None
    gpu_s = trace.gpus * trace.duration_s
    origin_s = trace.origin_epoch_s
    first = None if origin_s is None else datetime.fromtimestamp(origin_s, UTC)
    summary = {
        "format": name,
        "jobs": len(trace),
        "gpu_seconds": gpu_s.sum(),
        "skipped": sum(trace.skipped.values()),
        "skipped_by_reason": trace.skipped,
        "first_submit": first and first.strftime("%Y-%m-%dT%H:%M:%S"),
        "span_s": (trace.submit_s + trace.duration_s).max(),
        "largest_job_gpus": trace.gpus.max(),
        "tenants": len(set(trace.tenant) - {""}),
        "jobs_with_hosts": (trace.node_list != "").sum(),
        "services": trace.service.sum(),
        "still_running": trace.running,
        "host_fit": fit and fit._asdict(),
    }
    if as_json:
        return print_json(summary)
    _say_jobs(file, trace, summary)
    _say_fit(fit, trace, bool(into), name)
    if into:
        say_site(into, load_scenario(into))


def _say_jobs(file: Path, trace: "JobLog", summary: dict[str, Any]) -> None:
    from tf_gym.importers.slurm import SACCT_COMMAND

    gpu_s = trace.gpus * trace.duration_s
    say(f"{file} ({summary['format']}): {len(trace):,} jobs, {gpu_s.sum() / 3600:,.1f} GPU-hours")
    since = f" from {summary['first_submit']}" if summary["first_submit"] else ""
    say(f"Period: {timedelta(seconds=round(summary['span_s']))}{since}")
    say(f"Largest job: {trace.gpus.max():,} GPUs. Tenants: {summary['tenants']:,}.")
    say(f"Jobs that list their hosts: {summary['jobs_with_hosts']:,}")
    if trace.service.any():
        share = gpu_s[trace.service].sum() / gpu_s.sum()
        say(f"Services: {summary['services']:,} jobs, with {share:.0%} of the GPU-hours")
    if trace.running:
        say(f"Still running, and counted up to the export: {trace.running:,}")
    say_skipped(trace.skipped)
    if summary["format"].startswith("sacct") and not summary["jobs_with_hosts"]:
        say(f"To replay where jobs really ran, export them with: {SACCT_COMMAND}")


def _say_fit(fit: "HostFit | None", log: "JobLog", has_site: bool, form: str) -> None:
    has_energy = log.energy_j is not None and (log.energy_j > 0).any()
    if fit:
        say(
            f"Hosts draw {fit.host_w_per_gpu:g} W a GPU, by the energy of {fit.fitted_jobs:,} jobs."
        )
        say(
            f"On {fit.tested_jobs:,} later jobs the model's energy is off by "
            f"{fit.total_error:+.1%} in all, and by {fit.median_error:.1%} for the median job."
        )
    elif has_energy and not has_site:
        say("The log has jobs' energy. To fit the hosts' power to it, give --into.")
    elif has_site and not has_energy and form.startswith("sacct"):
        say("No job has a ConsumedEnergyRaw, so the model is not tested against your site.")


def _fit_hosts(log: "JobLog", into: Path, source: str) -> "HostFit | None":
    from tf_gym.importers.site import BY_JOBS_ENERGY, update_site

    if log.energy_j is None or not (log.energy_j > 0).any():
        return None
    # Only a log that has energies waits for the simulator to load.
    from tf_gym.replays.host_fit import fit_hosts

    if fit := fit_hosts(log, log.energy_j, load_scenario(into)):
        fitted = {"power": {"host_w_per_gpu": fit.host_w_per_gpu}}
        update_site(into, fitted, f"{BY_JOBS_ENERGY} {source}")
    return fit
