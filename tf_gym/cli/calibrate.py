"""`tf-gym calibrate`: fit the simulator's physics to a site's own measurements."""

import math
import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast, get_args

import typer

from tf_gym.cli.common import IntoOption, JsonOption, print_json, print_table, say
from tf_gym.cli.import_report import say_site
from tf_gym.scenario.catalogues import gpus_of
from tf_gym.scenario.cluster import MAX_GPUS_PER_NODE, MAX_NODES, RingOver
from tf_gym.scenario.curves import MAX_WATTS, Curve
from tf_gym.scenario.gpus import FAMILIES
from tf_gym.scenario.loading import load_scenario
from tf_gym.support.errors import InputError, unknown

if TYPE_CHECKING:
    import numpy as np

    from tf_gym.calibration.network import NetworkFit

app = typer.Typer(no_args_is_help=True, help="Fit the physics to your own measurements.")

# A fit that misses its own measurements by more than this deserves a second look.
_POOR_FIT = 0.10
_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}
_ALL_REDUCE = re.compile(
    r"(\d{1,9})(?:x(\d{1,9}))?:(\d{1,18}(?:\.\d+)?(?:e\+?\d\d?)?)(?:([kmgt])(?:ib)?)?"
)


@app.command()
def power(
    file: Annotated[Path, typer.Argument(help="A CSV of power_limit, time, average_power.")],
    predict: Annotated[
        str | None, typer.Option(metavar="W,W", help="Limits to predict. Default: those measured.")
    ] = None,
    into: IntoOption = None,
    gpu: Annotated[
        str | None, typer.Option(help="With --into: the GPU swept. Default: its cluster.gpu.")
    ] = None,
    family: Annotated[
        str, typer.Option(help="With --into: its family: vision, language, speech or serving.")
    ] = "all",
    as_json: JsonOption = False,
) -> None:
    """Fit how one GPU's time and power follow its power limit."""
    from tf_gym.calibration.power import fit_power
    from tf_gym.importers.gpu_names import catalogue_name
    from tf_gym.importers.sweeps import read_sweep

    site = load_scenario(
        into if into and into.suffix.lower() == ".toml" and into.is_file() else "default"
    )
    swept = None if gpu is None else catalogue_name(gpu, gpus_of(site))
    if gpu is not None and swept is None:
        raise unknown("GPU", gpu, gpus_of(site))
    if family not in ("all", *FAMILIES):
        raise unknown("family", family, ("all", *FAMILIES))
    if not into and (gpu is not None or family != "all"):
        warnings.warn("--gpu and --family have no effect without --into.", stacklevel=1)
    asked_w = None if predict is None else [_limit_w(text) for text in predict.split(",")]
    sweep = read_sweep(file)
    fit = fit_power(sweep)
    time_error, power_error = map(_summary, fit.errors(sweep))
    predicted = fit.predict(asked_w or sorted(set(sweep.limit_w)))
    if predicted.limit_w.min() < sweep.limit_w.min() or predicted.limit_w.max() > fit.curve.top_w:
        warnings.warn(
            f"The sweep covers {sweep.limit_w.min():g} to {fit.curve.top_w:g} W. "
            "Predictions outside that range are guesses.",
            stacklevel=1,
        )
    if into:
        _save_curve(
            into, fit.curve, swept or site.cluster.gpu, family, file.name, named=bool(swept)
        )
    rows = list(zip(predicted.limit_w, predicted.time, predicted.power_w, strict=True))
    if as_json:
        keys = ("power_limit", "time", "average_power")
        print_json(
            {
                "curve": fit.curve.model_dump(),
                "fit_error": {"time": time_error, "average_power": power_error},
                "predictions": [dict(zip(keys, row, strict=True)) for row in rows],
            }
        )
        return
    top_edp = fit.curve.demand_w * fit.time**2
    print_table(
        ("Limit, W", "Time", "Mean power, W", f"GPU EDP over that at {fit.curve.top_w:g} W"),
        [(f"{w:g}", f"{t:.5g}", f"{p:.1f}", f"{p * t * t / top_edp:.3f}") for w, t, p in rows],
    )
    say(f"Error of the fit in time: {_words(time_error)}. In power: {_words(power_error)}.")
    if into:
        say_site(into, load_scenario(into))


@app.command()
def network(
    files: Annotated[list[Path], typer.Argument(help="nccl-tests logs from one kind of node.")],
    predict: Annotated[
        str | None,
        typer.Option(
            metavar="NODES:BYTES,...",
            help="All-reduces to predict, such as 16:1G, or 16x4:1G for 4 GPUs a node.",
        ),
    ] = None,
    gpus_per_node: Annotated[
        int | None,
        typer.Option(
            min=1, max=MAX_GPUS_PER_NODE, help="A node's GPUs. Default: the most in a log."
        ),
    ] = None,
    ring_over: Annotated[
        str | None,
        typer.Option(
            metavar="nccl|gpus|nodes",
            help="The form of the ring across nodes. Default: as the logs show, or else nccl.",
        ),
    ] = None,
    nvlink_sharp: Annotated[
        bool | None,
        typer.Option(
            "--nvlink-sharp/--no-nvlink-sharp",
            help="Whether a node's NVSwitch reduces. Default: by the GPU's name and its rates.",
        ),
    ] = None,
    into: IntoOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fit NIC and NVLink bandwidth and latency to all-reduce times."""
    from tf_gym.calibration.network import fit_network
    from tf_gym.importers.gpu_names import named_gpus
    from tf_gym.importers.nccl import read_logs
    from tf_gym.importers.site_gpu import adopt_gpu

    if ring_over not in (None, *get_args(RingOver)):
        raise unknown("--ring-over", ring_over, get_args(RingOver))
    timings = read_logs(files)
    fit = fit_network(timings, gpus_per_node, cast("RingOver | None", ring_over), nvlink_sharp)
    _warn_of_doubts(fit, max(timing.nodes for timing in timings))
    error = _summary(fit.errors([t for t in timings if t.size_bytes >= fit.smallest_bytes]))
    asked = [] if predict is None else [_all_reduce(text, fit) for text in predict.split(",")]
    if any(size < fit.smallest_bytes for *_, size in asked):
        warnings.warn(
            f"The fit starts at {fit.smallest_bytes:,} bytes. Smaller messages are guesses.",
            stacklevel=1,
        )
    if fit.ring_over == "nccl" and "ring_over" in fit.assumed and _on_two(asked) > _on_two(timings):
        warnings.warn(
            "No log has two nodes of several GPUs, so each NIC is assumed to carry the message "
            "once there. A plain ring takes up to twice as long. Add a run on two nodes.",
            stacklevel=1,
        )
    rows = [(*shape, fit.predict_s(*shape)) for shape in asked]
    given = {"ring_over": ring_over is not None, "nvlink_sharp_gbps": nvlink_sharp is False}
    source = ", ".join(file.name for file in files)
    if into:
        _save_links(into, fit, source, given)
    adopt_gpu(into, named_gpus(timing.gpu for timing in timings), source)
    if into:
        _warn_of_mismatches(into, fit)
    if as_json:
        keys = ("nodes", "gpus_per_node", "bytes", "time_s")
        predictions = [dict(zip(keys, row, strict=True)) for row in rows]
        found = {"cluster": fit.settings(), "assumed": sorted(fit.assumed)}
        print_json(found | {"fit_error": error, "predictions": predictions})
        return
    print_table(
        ("Setting", "Value", "Basis"),
        [
            (f"cluster.{key}", value if isinstance(value, str) else f"{value:g}", basis)
            for basis, values in _by_basis(fit, given).items()
            for key, value in values.items()
        ],
    )
    if rows:
        header = ("Nodes", "GPUs a node", "Bytes", "Time, s")
        print_table(header, [(n, g, f"{size:,}", f"{t:.4g}") for n, g, size, t in rows])
    say(f"Error of the fit from {fit.smallest_bytes:,} bytes up: {_words(error)}.")
    if into:
        say_site(into, load_scenario(into))


def _limit_w(text: str) -> float:
    try:
        watts = float(text.strip().rstrip("Ww"))
    except ValueError:
        watts = math.nan
    if not 1 <= watts <= MAX_WATTS:
        raise InputError(f"--predict: {text!r} is not a power limit. Give watts, as in 150,200.")
    return watts


def _all_reduce(text: str, fit: "NetworkFit") -> tuple[int, int, int]:
    """The nodes, GPUs a node and bytes that one item of `--predict` asks for."""
    match = _ALL_REDUCE.fullmatch(text.lower().replace(" ", ""))
    if not match:
        raise InputError(
            f"--predict: cannot read {text!r}. Write nodes:bytes, as in 16:1073741824 or 16:1G."
        )
    nodes, gpus = int(match[1]), int(match[2] or fit.default_gpus(int(match[1])))
    size_bytes = round(float(match[3]) * _UNITS[match[4] or ""])
    if not (1 <= nodes <= MAX_NODES and 1 <= gpus <= fit.gpus_per_node and 1 <= size_bytes < 2**60):
        raise InputError(
            f"--predict: {text!r} is out of range. Give 1 to {MAX_NODES:,} nodes, 1 to "
            f"{fit.gpus_per_node} GPUs a node (see --gpus-per-node) and 1 byte to 1 EiB."
        )
    fit.require_measured(nodes, gpus)
    return nodes, gpus, size_bytes


def _on_two(runs: Iterable[tuple]) -> bool:
    """Whether any run has the shape on which `nccl` and `gpus` differ."""
    return any(nodes == 2 and gpus > 1 for nodes, gpus, *_ in runs)


def _summary(errors: "np.ndarray") -> dict[str, float]:
    import numpy as np

    summary = {"median": float(np.median(abs(errors))), "worst": float(abs(errors).max())}
    if summary["median"] > _POOR_FIT:
        warnings.warn(
            f"The fit is poor: {_words(summary)}. Check that all runs are of one set-up.",
            stacklevel=1,
        )
    return summary


def _words(summary: dict[str, float]) -> str:
    return f"median {summary['median']:.1%}, worst {summary['worst']:.1%}"


def _save_curve(
    into: Path, curve: Curve, gpu: str, family: str, source: str, *, named: bool
) -> None:
    from tf_gym.importers.site import assumed_keys, update_site

    site = update_site(into, {"power": {"curves": {gpu: {family: curve.model_dump()}}}}, source)
    if gpu not in {rack.gpu or site.cluster.gpu for rack in site.cluster.layout}:
        warnings.warn(f"{into} has no {gpu} yet. Set cluster.gpu to use this curve.", stacklevel=1)
    if curve.top_w != (default_w := gpus_of(site)[gpu].default_w):
        warnings.warn(
            f"The sweep ends at {curve.top_w:g} W, but the curve is saved for the {gpu}, whose "
            f"default limit is {default_w:g} W. If you swept another GPU, name it with "
            "--gpu and in cluster.gpu.",
            stacklevel=1,
        )
    elif not named and "cluster.gpu" in assumed_keys(site):
        warnings.warn(
            f"Nothing names the GPU swept, so the curve is saved for the default {gpu}. If you "
            "swept another, name it with --gpu and in cluster.gpu.",
            stacklevel=1,
        )


def _warn_of_doubts(fit: "NetworkFit", most_nodes: int) -> None:
    if most_nodes == 2 and "ring_over" in fit.assumed and fit.gpus_across != 1:
        warnings.warn(
            "This takes the runs on two nodes for a ring over GPUs. Unless NCCL_ALGO=Ring was set, "
            "NCCL often uses a tree there, and the NICs then come out up to twice too fast. Add a "
            "run on more nodes, or give --ring-over gpus for a ring or nccl for a tree.",
            stacklevel=1,
        )
    if "nic_gbps" in fit.assumed:
        warnings.warn(
            "The ring across nodes is as fast as the links inside a node allow, so the NICs may be "
            "faster than fitted. Add a run with fewer GPUs a node.",
            stacklevel=1,
        )


def _by_basis(fit: "NetworkFit", given: dict[str, bool]) -> dict[str, dict[str, float | str]]:
    """The fit's settings, sorted into those measured, those given by a flag and those assumed."""
    parts: dict[str, dict[str, float | str]] = {"measured": {}, "given": {}, "assumed": {}}
    for key, value in fit.settings().items():
        basis = "given" if given.get(key) else "assumed" if key in fit.assumed else "measured"
        parts[basis][key] = value
    return parts


def _save_links(into: Path, fit: "NetworkFit", source: str, given: dict[str, bool]) -> None:
    from tf_gym.importers.site import update_site

    measured, by_hand, assumed = ({"cluster": part} for part in _by_basis(fit, given).values())
    update_site(into, measured, source, by_hand, assumed)


def _warn_of_mismatches(into: Path, fit: "NetworkFit") -> None:
    site = load_scenario(into)
    cluster = site.cluster
    if fit.gpus_across is None:
        return
    if fit.gpus_across != cluster.gpus_per_node:
        warnings.warn(
            f"The logs use {fit.gpus_across} of each node's GPUs, but {into} has "
            f"{cluster.gpus_per_node}, which may reach more NICs. Run on whole nodes, or set "
            "cluster.gpus_per_node.",
            stacklevel=1,
        )
    nvlink_gbps = cluster.nvlink_gbps or gpus_of(site)[cluster.gpu].nvlink_gbps
    if not fit.gpus_inside and fit.gpus_across > 1 and nvlink_gbps < fit.nic_gbps:
        warnings.warn(
            f"{into} assumes {nvlink_gbps:g} Gb/s inside a node, slower than the measured NICs. "
            "Add a log from one node, or set cluster.gpu.",
            stacklevel=1,
        )
