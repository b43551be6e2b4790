"""LLM step times against four published sets of runs, and the default constants."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import page
from tf_gym.calibration.steps import fit_steps, predict_steps_s
from tf_gym.cli.calibrate_steps import NO_SITE
from tf_gym.importers.step_runs import LlmRun
from tf_gym.scenario.llms import LLMS, Llm
from tf_gym.scenario.loading import load_scenario
from tf_gym.scenario.step_times import ASSUMED_STEP_TIMES, StepTimes, default_step_times

SITE = load_scenario(NO_SITE)
NODE_GPUS = 8
# A node's Gb/s. The H100s' are assumed.
VTRAIN_GBPS, NIC_GBPS = 800.0, {"a100": 1600.0, "h100": 3200.0}
# The hidden size and layers of llm-foundry's models.
MPT = {
    "125m": (768, 12),
    "350m": (1024, 24),
    "760m": (1536, 24),
    "1b": (2048, 24),
    "3b": (2560, 32),
    "7b": (4096, 32),
    "13b": (5120, 40),
    "30b": (7168, 48),
    "70b": (8192, 80),
}
# Runs with large microbatches and flash attention cannot show these, nor llm-foundry's the rest.
NOT_IN_BRIDGE = {"score_bytes", "launch_s"}
NOT_IN_FOUNDRY = NOT_IN_BRIDGE | {"tensor_cost", "fp8_gain"}
# How Megatron's tuned recipes train. Its tables state only the precision.
MEGATRON = {"precision": "fp8", "recompute": "none", "sequence_parallel": True}

# The sets behind the defaults.
FITTED = ("llm-foundry, A100", "Megatron-Bridge, H100, FP8")

Predictor = Callable[[Sequence[LlmRun], Sequence[LlmRun]], np.ndarray]


def vtrain_runs(data: Path, part: str) -> list[LlmRun]:
    """Megatron-DeepSpeed on A100s: "multi" across nodes, or "single" inside one."""
    table = pd.read_csv(data / f"steptime/vtrain/ground_truth_{part}.csv").iloc[:, -11:]
    keys = ("global_batch", "micro_batch", "hidden", "heads", "layers", "seq_len", "tp")
    runs = []
    for gpus, *values, _dp, pp, step_ms in table.itertuples(index=False):
        shape = dict(zip(keys, values, strict=True))
        llm = Llm(**shape, pp=pp, recompute="full", flash_attention=False)
        runs.append(LlmRun(llm, "a100", gpus, NODE_GPUS, VTRAIN_GBPS, step_ms / 1e3))
    return runs


def foundry_runs(data: Path, gpu: str) -> list[LlmRun]:
    """llm-foundry's 16-bit runs under FSDP."""
    table = pd.read_csv(data / "steptime/llm-foundry/mpt_fsdp.csv")
    runs = []
    for row in table[table.gpu.str.startswith(gpu) & (table.precision != "amp_fp8")].itertuples():
        hidden, layers = MPT[row.model]
        llm = Llm(
            layers=layers,
            hidden=hidden,
            heads=hidden // 128,  # Under flash attention their number costs nothing.
            seq_len=row.seq_len,
            micro_batch=row.micro_batch,
            global_batch=row.global_batch,
            recompute="full" if row.activation_checkpointing else "none",
            sharding="fsdp",
        )
        step_s = row.global_batch_tokens / row.tokens_per_s
        runs.append(LlmRun(llm, gpu, row.gpus, NODE_GPUS, NIC_GBPS[gpu], step_s))
    return runs


def torchtitan_runs(data: Path) -> list[LlmRun]:
    """torchtitan's 16-bit runs of Llama 3.1, on H100s that were limited to 500 W."""
    table = pd.read_csv(data / "steptime/torchtitan/h100_500w.csv")
    runs = []
    for row in table[table.precision == "bf16"].itertuples():
        batches = {"micro_batch": row.local_batch, "global_batch": row.local_batch * row.fsdp}
        split = {"tp": row.tp, "pp": row.pp, "sharding": "fsdp", "sequence_parallel": True}
        llm = Llm(like=row.model.replace("3.1", "3"), recompute=row.recompute, **batches, **split)
        step_s = llm.global_batch * llm.seq_len / (row.tokens_per_s_gpu * row.gpus)
        runs.append(LlmRun(llm, "h100", row.gpus, NODE_GPUS, NIC_GBPS["h100"], step_s))
    return runs


def bridge_runs(data: Path) -> list[LlmRun]:
    """Megatron-Bridge's dense models on H100s, in every release. All are in FP8."""
    table = pd.read_csv(data / "steptime/megatron-bridge/pretraining.csv")
    table = table[table.Model.str.startswith("LLAMA") & (table.System == "DGX-H100")]
    keys = {"GBS": "global_batch", "MBS": "micro_batch", "Sequence Length": "seq_len"}
    keys |= {name: name.lower() for name in ("TP", "PP", "CP", "VP")}
    runs = []
    for row in table.fillna({"VP": 1, "FSDP": 0}).to_dict("records"):
        llm = Llm(
            like=f"llama3-{row['Model'].split('_')[1].lower()}",
            **{key: int(row[title]) for title, key in keys.items()},
            sharding="fsdp" if int(row["FSDP"]) else "none",
            **MEGATRON,
        )
        gpus = int(row["#-GPUs"])
        step_s = llm.global_batch * llm.seq_len / (float(row["Tokens / sec / GPU"]) * gpus)
        runs.append(LlmRun(llm, "h100", gpus, NODE_GPUS, NIC_GBPS["h100"], step_s))
    return runs


def all_runs(data: Path) -> dict[str, list[LlmRun]]:
    """Each set that is fitted by itself."""
    return {
        "vTrain, across nodes": vtrain_runs(data, "multi"),
        "vTrain, one node": vtrain_runs(data, "single"),
        "llm-foundry, A100": foundry_runs(data, "a100"),
        "llm-foundry, H100": foundry_runs(data, "h100"),
        "Megatron-Bridge, H100, FP8": bridge_runs(data),
    }


def derived_defaults(data: Path, gpu: str) -> StepTimes:
    """What `default_step_times` should hold."""
    if gpu == "a100":
        fitted = fit_steps(foundry_runs(data, gpu), SITE, ASSUMED_STEP_TIMES).constants
        return fitted.model_copy(update=ASSUMED_STEP_TIMES.model_dump(include=NOT_IN_FOUNDRY))
    fitted = fit_steps(bridge_runs(data), SITE, bridge_prior(data)).constants
    return fitted.model_copy(update=ASSUMED_STEP_TIMES.model_dump(include=NOT_IN_BRIDGE))


def bridge_prior(data: Path) -> StepTimes:
    """Megatron-Bridge's runs say little about the network, so llm-foundry's speak first."""
    foundry = fit_steps(foundry_runs(data, "h100"), SITE, ASSUMED_STEP_TIMES).constants
    return ASSUMED_STEP_TIMES.model_copy(
        update=foundry.model_dump(include={"nic_share", "overlap"})
    )


def by_fit(known: Sequence[LlmRun], asked: Sequence[LlmRun]) -> np.ndarray:
    """The fit leans on the assumed constants, since the defaults have seen some of these runs."""
    constants = fit_steps(known, SITE, ASSUMED_STEP_TIMES).constants
    return predict_steps_s(asked, SITE, {known[0].gpu: constants})


def by_constant_mfu(known: Sequence[LlmRun], asked: Sequence[LlmRun]) -> np.ndarray:
    """Every run does as many of its model's operations a second as the median known one."""
    rate = np.median([model_flops(run.llm) / run.gpus / run.step_s for run in known])
    return np.array([model_flops(run.llm) / run.gpus / rate for run in asked])


def model_flops(llm: Llm) -> float:
    """A step's operations as MFU counts them: with all attention scores, and no recomputation."""
    layer = 6 * llm.layer_weights + 12 * llm.seq_len * llm.hidden
    return llm.global_batch * llm.seq_len * (llm.layers * layer + 6 * llm.embedding_weights)


def left_out_errors(runs: Sequence[LlmRun], predict: Predictor) -> list[float]:
    """Predicts each size of model from all the others."""
    errors = []
    for size in sorted({run.llm.parameters for run in runs}):
        known = [run for run in runs if run.llm.parameters != size]
        asked = [run for run in runs if run.llm.parameters == size]
        errors.extend(predict(known, asked) / [run.step_s for run in asked] - 1)
    return errors


def default_errors(runs: Sequence[LlmRun]) -> list[float]:
    """With nothing fitted."""
    predicted_s = predict_steps_s(runs, SITE, {runs[0].gpu: default_step_times(runs[0].gpu)})
    return list(predicted_s / [run.step_s for run in runs] - 1)


def blocks(data: Path) -> dict[str, str]:
    """The catalogue, and the errors."""
    rows = [
        (
            name,
            len(runs),
            page.spread(left_out_errors(runs, by_fit)),
            page.spread(left_out_errors(runs, by_constant_mfu)),
            "n/a" if name in FITTED else page.spread(default_errors(runs)),
        )
        for name, runs in all_runs(data).items()
    ]
    titan = torchtitan_runs(data)
    rows.append(("torchtitan, 500 W", len(titan), "n/a", "n/a", page.spread(default_errors(titan))))
    listed = [
        (f"`{name}`", llm.seq_len, llm.global_batch, _split(llm)) for name, llm in LLMS.items()
    ]
    return {
        "llms": page.table(("Name", "`seq_len`", "`global_batch`", "`tp`×`pp`"), listed),
        "llm_steps": page.table(("Data", "Runs", "Fitted", "Constant MFU", "Defaults"), rows),
    }


def _split(llm: Llm) -> str:
    return "FSDP" if llm.sharding == "fsdp" else f"{llm.tp}×{llm.pp}"
