"""`tf-gym calibrate steps`: fit the step of LLM jobs to a site's own runs."""

import warnings
from collections.abc import Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tf_gym.cli.common import IntoOption, JsonOption, print_json, print_table, say
from tf_gym.cli.import_report import say_site
from tf_gym.scenario.catalogues import step_times_of
from tf_gym.scenario.loading import load_scenario
from tf_gym.scenario.scenario import Scenario

if TYPE_CHECKING:
    import numpy as np

    from tf_gym.calibration.steps import StepFit
    from tf_gym.importers.step_runs import LlmRun

# What is assumed where there is no scenario yet.
NO_SITE = {"cluster": {"ring_over": "nccl"}}
# A fit that misses half of its runs by more than this deserves a second look,
_POOR_FIT = 0.10
# and so does a run that is this many times off the fit.
_OUTLIER = 1.5


def steps(
    file: Annotated[
        Path,
        typer.Argument(
            help="A CSV of gpu, gpus, layers, hidden, heads, seq_len, tp, pp, dp, micro_batch, "
            "global_batch, nic_gbps (a node's) and step_s. Optional: vp, cp, precision, recompute, "
            "sharding, flash_attention, sequence_parallel, kv_heads, ffn_hidden, gated, vocabulary "
            "and gpus_per_node. At most 20,000 rows."
        ),
    ],
    predict: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Runs to predict: the same, less step_s.")
    ] = None,
    into: IntoOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fit the step time of LLM jobs, for each GPU."""
    from tf_gym.calibration.steps import fit_steps, predict_steps_s
    from tf_gym.importers.step_runs import read_runs

    given = into if into and into.suffix.lower() == ".toml" and into.is_file() else None
    site = load_scenario(given or NO_SITE)
    runs = read_runs(file, site, timed=True)
    asked = read_runs(predict, site, timed=False) if predict else []
    # Leaning on the site's last fit would give another answer each time that a file is fitted.
    unfitted = site.model_copy(update={"step_times": {}})
    fits = {
        gpu: fit_steps([run for run in runs if run.gpu == gpu], site, step_times_of(unfitted, gpu))
        for gpu in dict.fromkeys(run.gpu for run in runs)
    }
    constants = {run.gpu: step_times_of(site, run.gpu) for run in asked}
    constants |= {gpu: fit.constants for gpu, fit in fits.items()}
    error = _fit_error(file, runs, predict_steps_s(runs, site, constants))
    _warn_of_guesses(file, runs, asked, site)
    steps_s = predict_steps_s(asked, site, constants)
    predictions = [_prediction(*pair) for pair in zip(asked, steps_s, strict=True)]
    if into:
        site = _save(into, fits, file.name, new=not given)
    if as_json:
        found = {
            "step_times": {gpu: fit.constants.model_dump() for gpu, fit in fits.items()},
            "assumed": {gpu: fit.unidentified for gpu, fit in fits.items()},
        }
        print_json(found | {"fit_error": error, "predictions": predictions})
        return
    _print_tables(fits, predictions)
    say(f"Error of the fit: median {error['median']:.1%}, worst {error['worst']:.1%}.")
    if into:
        say_site(into, site)


def _prediction(run: "LlmRun", step_s: float) -> dict[str, Any]:
    llm = run.llm
    degrees = {"tp": llm.tp, "pp": llm.pp, "cp": llm.cp, "dp": run.gpus // llm.replica_gpus}
    rates = {"step_s": step_s, "tokens_per_s": llm.global_batch * llm.seq_len / step_s}
    job = {"gpu": run.gpu, "gpus": run.gpus, "parameters": llm.parameters}
    return job | {"precision": llm.precision} | degrees | rates


def _print_tables(fits: Mapping[str, "StepFit"], predictions: Sequence[Mapping[str, Any]]) -> None:
    print_table(
        ("Setting", "Value", "Basis"),
        [
            (
                f"step_times.{gpu}.{key}",
                f"{value:g}",
                "assumed: not identified" if key in fit.unidentified else "measured",
            )
            for gpu, fit in fits.items()
            for key, value in fit.constants
        ],
    )
    if predictions:
        cells = "{gpu}|{gpus}|{parameters:.3g}|{precision}|{tp} × {pp} × {cp} × {dp}|{step_s:.4g}"
        cells += "|{tokens_per_s:,.0f}"
        print_table(
            (
                "GPU",
                "GPUs",
                "Weights",
                "Precision",
                "tp × pp × cp × dp",
                "Step, s",
                "Tokens a second",
            ),
            [[cell.format(**row) for cell in cells.split("|")] for row in predictions],
        )


def _fit_error(file: Path, runs: Sequence["LlmRun"], fitted_s: "np.ndarray") -> dict[str, float]:
    import numpy as np

    from tf_gym.importers.step_runs import name_lines

    ratios = fitted_s / [run.step_s for run in runs]
    error = {"median": float(np.median(abs(ratios - 1))), "worst": float(abs(ratios - 1).max())}
    if error["median"] > _POOR_FIT:
        warnings.warn(
            f"The fit is poor: its median error is {error['median']:.1%}. Check that all runs on "
            "a GPU share their software, and that the optional columns are right.",
            stacklevel=1,
        )
    elif far := list(compress(runs, np.maximum(ratios, 1 / ratios) > _OUTLIER)):
        warnings.warn(
            f"{file}, {name_lines(far)}: step_s is over {_OUTLIER:g} times off the fit, and "
            "counts for little in it. Check the row.",
            stacklevel=1,
        )
    return error


def _traits(run: "LlmRun") -> set[str]:
    """What a run has that only other such runs can measure."""
    has = {
        "flash attention": run.llm.flash_attention,
        "attention without flash": not run.llm.flash_attention,
        run.llm.precision: True,
        "a tensor degree": run.llm.tp > 1,
        "a context degree": run.llm.cp > 1,
        "fsdp": run.llm.sharding == "fsdp",
        "several nodes": run.gpus > run.node_gpus,
    }
    return {trait for trait, present in has.items() if present}


def _warn_of_guesses(
    file: Path, runs: Sequence["LlmRun"], asked: Sequence["LlmRun"], site: Scenario
) -> None:
    for gpu in dict.fromkeys(run.gpu for run in asked):
        seen = [_traits(run) for run in runs if run.gpu == gpu]
        wanted = {trait for run in asked if run.gpu == gpu for trait in _traits(run)}
        if not seen:
            whose = "the scenario's" if gpu in site.step_times else "the default"
            warnings.warn(
                f"{file} has no run on the {gpu}, so its predictions use {whose} constants.",
                stacklevel=1,
            )
        elif unseen := wanted.difference(*seen):
            warnings.warn(
                f"{file} has no run on the {gpu} with {' or '.join(sorted(unseen))}, so such "
                "predictions lean on the defaults. Add one.",
                stacklevel=1,
            )


def _save(into: Path, fits: Mapping[str, "StepFit"], source: str, *, new: bool) -> Scenario:
    from tf_gym.importers.site import update_site
    from tf_gym.importers.site_gpu import adopt_gpu

    measured, assumed = (
        {
            "step_times": {
                gpu: {k: v for k, v in fit.constants if (k in fit.unidentified) == vague}
                for gpu, fit in fits.items()
            }
        }
        for vague in (False, True)
    )
    # A new scenario must simulate the ring that was fitted.
    update_site(into, measured, source, guessed={**assumed, **(NO_SITE if new else {})})
    adopt_gpu(into, list(fits), source)
    return load_scenario(into)
