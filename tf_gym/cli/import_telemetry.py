"""`tf-gym import telemetry`."""

import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from tf_gym.cli.common import IntoOption, JsonOption, print_json, progress, say
from tf_gym.cli.import_report import say_site, say_skipped
from tf_gym.scenario.catalogues import gpus_of
from tf_gym.scenario.gpus import GPUS
from tf_gym.scenario.loading import load_scenario


def import_telemetry(
    files: Annotated[list[Path], typer.Argument(help="Logs, such as one from each node.")],
    columns: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="Every field, in place of any header."),
    ] = None,
    keep_idle: Annotated[
        bool, typer.Option("--keep-idle", help="Jobs held these GPUs throughout: count idle time.")
    ] = False,
    into: IntoOption = None,
    as_json: JsonOption = False,
) -> None:
    """Read GPU power from the logs of nvidia-smi, rocm-smi, DCGM or Prometheus."""
    from tf_gym.calibration.limits_in_force import limit_settings, unlimited_power_w
    from tf_gym.importers.gpu_names import one_type
    from tf_gym.importers.site import BY_JOBS_ENERGY, update_site
    from tf_gym.importers.site_gpu import adopt_gpu
    from tf_gym.importers.telemetry import power_quantiles_w, read_telemetry

    with progress("Reading") as report:
        log = read_telemetry(files, columns.split(",") if columns else None, report)
    site = load_scenario(into if into and into.is_file() else "default")
    named = one_type(log.gpu_names, gpus_of(site))
    gpu = named or site.cluster.gpu
    busy = slice(None) if keep_idle else log.busy(gpus_of(site)[gpu].idle_w)
    busy_w = log.power_w[busy]
    quantiles_w = power_quantiles_w(busy_w) if busy_w.size else None
    source = files[0].name + (f" and {len(files) - 1} more" if files[1:] else "")
    if into:
        update_site(into, {}, source)
    adopt_gpu(into, log.gpu_names, source, overrule=True)
    if into:
        site = load_scenario(into)
        # The stored quantiles mean nothing without the limit, so both are written at once.
        stored_w = power_quantiles_w(unlimited_power_w(log, site)[busy]) if busy_w.size else None
        values: dict[str, Any] = {"workload": {"gpu_power_quantiles_w": stored_w}}
        earlier_w = site.workload.gpu_power_quantiles_w
        updated = update_site(into, values | {"power": limit_settings(log, site)}, source)
        if earlier_w and earlier_w != updated.workload.gpu_power_quantiles_w:
            warnings.warn(
                f"These logs replace the GPUs' power that {into} had "
                f"({site.sources.get('workload.gpu_power_quantiles_w')}). To use several logs "
                "together, name them all in one command.",
                stacklevel=1,
            )
        if not log.gpu_names:
            warnings.warn(
                f"The logs name no GPU type, so their watts are taken as those of the site's "
                f"{gpu}. Set cluster.gpu to the nearest of {', '.join(GPUS)}.",
                stacklevel=1,
            )
        if BY_JOBS_ENERGY in site.sources.get("power.host_w_per_gpu", ""):
            warnings.warn(
                "The hosts' power was fitted to jobs' energy, less what their GPUs were then taken "
                "to draw. Run tf-gym import trace again, to fit it to these logs.",
                stacklevel=1,
            )
        if quantiles_w is None:
            warnings.warn("No GPU was busy, so jobs' power is not set. Log longer.", stacklevel=1)
    summary: dict[str, Any] = {
        "format": ", ".join(log.formats),
        "samples": len(log.power_w),
        "gpus": log.gpus,
        "mean_power_w": log.power_w.mean(),
        "busy_samples": len(busy_w),
        "busy_power_quantiles_w": quantiles_w,
        "limits_w": sorted(set(log.limit_w[log.limit_w > 0].tolist())),
        "gpu": named,
        "gpu_names": log.gpu_names,
        "skipped": sum(log.skipped.values()),
        "skipped_by_reason": log.skipped,
    }
    if as_json:
        return print_json(summary)
    say(f"{summary['format']}: {len(log.power_w):,} samples, mean {log.power_w.mean():.1f} W")
    say(f"GPUs: {log.gpus:,} {', '.join(log.gpu_names[:5])}".rstrip())
    drawing = f", mean {busy_w.mean():.1f} W" if busy_w.size else ""
    say(f"Busy: {len(busy_w) / len(log.power_w):.0%} of samples{drawing}")
    if limits_w := summary["limits_w"]:
        span = " to ".join(dict.fromkeys(f"{limits_w[end]:g}" for end in (0, -1)))
        say(f"Limit in force: {span} W")
    say_skipped(log.skipped)
    if into:
        say_site(into, load_scenario(into))
