"""Tables of LLM training runs: each one's model, degrees and hardware, and perhaps its step."""

import difflib
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tf_gym.importers.cells import is_missing
from tf_gym.importers.columns import Table
from tf_gym.importers.gpu_names import catalogue_name
from tf_gym.importers.layout import simplify
from tf_gym.importers.repeats import failed_runs
from tf_gym.importers.streams import PathLike
from tf_gym.importers.tables import read_table
from tf_gym.scenario.catalogues import gpus_of
from tf_gym.scenario.cluster import MAX_GPUS_PER_NODE
from tf_gym.scenario.gpus import Gpu
from tf_gym.scenario.llm_sizes import memory_gb
from tf_gym.scenario.llms import Llm
from tf_gym.scenario.scenario import Scenario
from tf_gym.support.errors import InputError, unknown

MAX_RUNS = 20_000
MAX_COUNT = 2**24
MIN_STEP_S, MAX_STEP_S = 1e-4, 1e6
MIN_NIC_GBPS, MAX_NIC_GBPS = 1e-4, 1e7

_REQUIRED = {
    "gpu": ("gpu_type", "gpu_name"),
    "gpus": ("num_gpus", "n_gpus", "world_size"),
    "layers": ("num_layers", "n_layers"),
    "hidden": ("hidden_size",),
    "heads": ("attention_heads", "num_attention_heads", "n_heads"),
    "seq_len": ("seq_length", "sequence_length"),
    "tp": ("tensor_parallelism",),
    "pp": ("pipeline_parallelism",),
    "dp": ("data_parallelism",),
    "micro_batch": ("micro_batch_size",),
    "global_batch": ("global_batch_size",),
    "nic_gbps": (),
}
_OPTIONAL = {
    "vp": ("vpp",),
    "cp": ("context_parallelism", "context_parallel", "context_parallel_size"),
    "precision": ("dtype", "mixed_precision"),
    "kv_heads": ("num_key_value_heads", "n_kv_heads"),
    "ffn_hidden": ("ffn_hidden_size", "intermediate_size"),
    "vocabulary": ("vocab_size", "vocab"),
    "gpus_per_node": (),
    "recompute": (),
    "sharding": (),
    "flash_attention": ("flash_attn", "flash"),
    "sequence_parallel": ("sequence_parallelism", "sp"),
    "gated": ("swiglu",),
}
_STEP = {"step_s": ("step_time_s", "step_time")}

# Columns that would change what the others mean. These count experts, so 1 is a dense model,
_EXPERTS = (
    *("ep", "expert_parallelism", "expert_model_parallel_size", "experts", "num_experts"),
    *("n_experts", "num_local_experts", "num_moe_experts"),
)
# these switch on what is not simulated,
_UNMODELLED = ("moe", "lora", "lora_rank", "cpu_offload", "offload")
# and these say, in another form, what one of our columns should.
_OTHER_FORMS = {
    "fp8": "precision",
    **dict.fromkeys(("fsdp", "zero", "zero_stage"), "sharding"),
    **dict.fromkeys(("activation_checkpointing", "gradient_checkpointing"), "recompute"),
}

_FLAG = dict.fromkeys(("0", "false", "no"), False) | dict.fromkeys(("1", "true", "yes"), True)
# What each word in a column means. An empty cell means the first.
_CHOICES: dict[str, Mapping[str, Any]] = {
    "precision": {word: word for word in ("bf16", "fp8")},
    "recompute": {word: word for word in ("none", "selective", "full")},
    "sharding": {word: word for word in ("none", "fsdp")},
    "flash_attention": _FLAG,
    "sequence_parallel": _FLAG,
    "gated": _FLAG,
}
_COUNTS = [name for name in _REQUIRED | _OPTIONAL if name not in ("gpu", "nic_gbps", *_CHOICES)]


@dataclass(frozen=True)
class LlmRun:
    """One row.

    Attributes:
        gpu: Its name in the scenario.
        node_gpus: How many a node has.
        nic_gbps: The rate of all a node's NICs. It is infinite if a run in one node gives none.
        step_s: NaN if it is to be predicted.
        line: Where the row is in its file.
    """

    llm: Llm
    gpu: str
    gpus: int
    node_gpus: int
    nic_gbps: float
    step_s: float = np.nan
    line: int = 0


def read_runs(path: PathLike, site: Scenario, *, timed: bool) -> list[LlmRun]:
    """Reads the CSV that docs/llms.md describes.

    Args:
        path: The file.
        site: It gives GPUs beside the catalogue's, and the size of a node.
        timed: Whether to read `step_s` too, and leave out runs that failed.
    """
    required = _REQUIRED | _STEP if timed else _REQUIRED
    table = read_table(path, required | _OPTIONAL, required, MAX_RUNS)
    _warn_of_misspelt_columns(table)
    if timed:
        table.drop(failed_runs(table), "failed run")
    if not len(table):
        raise InputError(f"{path} has no runs. Add a row for each under the header.")
    _refuse_other_meanings(table)
    columns = {name: _counts(table, name) for name in _COUNTS}
    columns |= {name: _choices(table, name, words) for name, words in _CHOICES.items()}
    columns["step_s"] = _steps_s(table) if timed else [np.nan] * len(table)
    columns["nic_gbps"] = np.nan_to_num(table.numbers("nic_gbps")).tolist()
    hardware = gpus_of(site)
    columns["gpu"] = _gpu_names(table, hardware)
    able = [
        hardware[gpu].fp8 or used != "fp8"
        for gpu, used in zip(columns["gpu"], columns["precision"], strict=True)
    ]
    table.require("precision", np.array(able), "is more than its GPU can do. Correct one of them")
    racks = site.cluster.layout
    node_sizes = {rack.gpu or site.cluster.gpu: rack.gpus_per_node for rack in racks}
    runs = []
    for row in range(len(table)):
        values = {name: column[row] for name, column in columns.items()}
        usual = node_sizes.get(values["gpu"]) or site.cluster.gpus_per_node
        runs.append(_run(table, row, values, values.pop("gpus_per_node") or usual))
    if large := [run for run in runs if memory_gb(run.llm, run.gpus) > hardware[run.gpu].memory_gb]:
        first = large[0]
        warnings.warn(
            f"{path}, {name_lines(large)}: the run may not fit in memory. Line {first.line} needs "
            f"about {memory_gb(first.llm, first.gpus):,.0f} GB of each {first.gpu}, which has "
            f"{hardware[first.gpu].memory_gb:g}. Check recompute, sharding and the degrees.",
            stacklevel=1,
        )
    return runs


def name_lines(runs: Sequence[LlmRun]) -> str:
    """Where some runs are, for a message."""
    more = f" and {len(runs) - 5:,} more" if len(runs) > 5 else ""
    return f"line{'s' * (len(runs) > 1)} {', '.join(str(run.line) for run in runs[:5])}{more}"


def _run(table: Table, row: int, values: dict[str, Any], node_gpus: int) -> LlmRun:
    line = int(table.lines[row])
    given = {key: values[key] for key in Llm.model_fields if values.get(key) is not None}
    llm = Llm.parse(given, f"run in {table.path}, line {line}")
    gpus, dp, nic_gbps = values["gpus"], values["dp"], values["nic_gbps"]
    if gpus != llm.replica_gpus * dp:
        unread = ", ".join(title[:40] for title in list(table.others)[:10])
        raise table.fault(
            "gpus",
            row,
            f"is not tp × pp × cp × dp ({llm.tp} × {llm.pp} × {llm.cp} × {dp}). Correct one; under "
            "fsdp, dp counts the GPUs that share the weights"
            + (f". These columns are not read: {unread}" if unread else ""),
        )
    if llm.global_batch < dp * llm.micro_batch:
        raise table.fault(
            "global_batch",
            row,
            f"is below dp × micro_batch ({dp} × {llm.micro_batch}). Count all replicas' sequences",
        )
    if node_gpus > MAX_GPUS_PER_NODE:
        raise table.fault("gpus_per_node", row, f"is over the limit of {MAX_GPUS_PER_NODE}")
    if not nic_gbps and gpus <= node_gpus:
        nic_gbps = np.inf
    elif not MIN_NIC_GBPS <= nic_gbps <= MAX_NIC_GBPS:
        raise table.fault(
            "nic_gbps",
            row,
            f"is not between {MIN_NIC_GBPS:g} and {MAX_NIC_GBPS:,.0f}. Give the Gb/s of all a "
            "node's NICs together",
        )
    return LlmRun(llm, values["gpu"], gpus, node_gpus, nic_gbps, values["step_s"], line)


def _counts(table: Table, name: str) -> list[Any]:
    """Whole numbers, and None where an optional column has none."""
    values = table.numbers(name, required=name in _REQUIRED)
    whole = (values >= 1) & (values <= MAX_COUNT) & (values == values.round())
    complaint = f"is not a whole number from 1 to {MAX_COUNT:,}. Correct it or remove the row"
    table.require(name, whole | np.isnan(values), complaint)
    return [None if np.isnan(value) else int(value) for value in values.tolist()]


def _choices(table: Table, name: str, words: Mapping[str, Any]) -> list[Any]:
    chosen = []
    for row, cell in enumerate(table.text(name).tolist()):
        key = _word(cell)
        if key not in words and not is_missing(cell):
            raise table.fault(name, row, f"is not one of {', '.join(words)}. Write one of those")
        chosen.append(words.get(key, next(iter(words.values()))))
    return chosen


def _steps_s(table: Table) -> list[float]:
    steps_s = table.numbers("step_s", "s", required=True)
    table.require(
        "step_s",
        (steps_s >= MIN_STEP_S) & (steps_s <= MAX_STEP_S),
        f"is not between {MIN_STEP_S:g} and {MAX_STEP_S:,.0f}. Give seconds, or remove the row",
    )
    return steps_s.tolist()


def _gpu_names(table: Table, known: Mapping[str, Gpu]) -> list[str]:
    cells, names = table.text("gpu").tolist(), {}
    for cell in dict.fromkeys(cells):
        name = catalogue_name(cell, known)
        if name is None:
            raise InputError(
                f"{table.path}, line {table.lines[cells.index(cell)]}: "
                f"{unknown('GPU', cell[:60], known)} Or describe it as [gpus.NAME] in the "
                "scenario that --into names."
            )
        names[cell] = name
    return [names[cell] for cell in cells]


def _refuse_other_meanings(table: Table) -> None:
    """Such a run would be fitted as a plain one, and spoil the constants."""
    unmodelled = "is not simulated: only the full training of dense models is. Remove the row"
    complaints = dict.fromkeys(map(simplify, (*_EXPERTS, *_UNMODELLED)), unmodelled)
    for name, ours in _OTHER_FORMS.items():
        if ours not in table:
            words = " or ".join(_CHOICES[ours])
            complaints[simplify(name)] = f"is not read. Write {words} in a column named {ours}"
    for title, cells in table.others.items():
        name = simplify(title)
        unset = {"0", "false", "no", "none"} | ({"1"} if name in map(simplify, _EXPERTS) else set())
        for row, cell in enumerate(cells.tolist() if name in complaints else ()):
            if not is_missing(cell) and _word(cell) not in unset:
                where = f"{table.path}, line {table.lines[row]}"
                raise InputError(f"{where}: {title} {cell[:60]!r} {complaints[name]}.")


def _word(cell: str) -> str:
    # A spreadsheet may give a column of flags decimals.
    return re.sub(r"[.,]0+$", "", cell.lower())


def _warn_of_misspelt_columns(table: Table) -> None:
    """An optional column under another name would silently take its default."""
    absent = {simplify(name): name for name in _OPTIONAL if name not in table}
    for title in table.others:
        for match in difflib.get_close_matches(simplify(title), absent, n=1, cutoff=0.7):
            warnings.warn(
                f"The column {title} of {table.path} is not read. If it means {absent[match]}, "
                "rename it.",
                stacklevel=1,
            )
