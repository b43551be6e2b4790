"""`tf-gym calibrate steps`, and its agreement with the simulator."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.sim.helpers import CALM
from tests.test_manual import blocks
from tf_gym.importers.step_runs import read_runs
from tf_gym.scenario.catalogues import models_of
from tf_gym.scenario.llms import Llm
from tf_gym.scenario.loading import load_scenario
from tf_gym.scenario.step_times import default_step_times
from tf_gym.sim.simulator import Simulator, hand_placed

EXAMPLES = Path(__file__).parents[2] / "docs/examples"
RUNS = EXAMPLES / "llm-runs.csv"
ROW = {"gpu": "h100", "gpus": 8, "layers": 32, "hidden": 4096, "heads": 32, "seq_len": 2048}
ROW |= {"tp": 1, "pp": 1, "dp": 8, "micro_batch": 1, "global_batch": 64, "nic_gbps": 400}


@pytest.fixture
def csv(tmp_path):
    def write(*changes, name="runs.csv"):
        pd.DataFrame([ROW | change for change in changes]).to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return write


def steps_s(result):
    return np.array([row["step_s"] for row in result.json["predictions"]])


def textbook_run(hidden, tp, pp, dp):
    """Unlike the simulator's formula: a fixed rate, a bubble and a ring."""
    row = {"hidden": hidden, "tp": tp, "pp": pp, "dp": dp, "gpus": tp * pp * dp}
    weights, microbatches = 12 * 32 * hidden**2, 512 / dp
    microbatch_s = 6 * weights * 2048 / (tp * pp * 300e12)
    ring_s = 2 * 2 * weights / pp / 50e9
    return row | {"global_batch": 512, "step_s": (microbatches + pp - 1) * microbatch_s + ring_s}


KNOWN = [textbook_run(h, 8, pp, dp) for h in (6144, 8192) for pp, dp in ((2, 4), (4, 16), (8, 8))]
LARGER = textbook_run(10240, 8, 16, 16)


def test_a_few_runs_predict_a_larger_one_and_an_outlier_changes_little(cli, csv):
    asked = csv(LARGER, name="asked.csv")
    clean = cli("calibrate", "steps", csv(*KNOWN), "--predict", asked, "--json")
    assert steps_s(clean) == pytest.approx([LARGER["step_s"]], rel=0.1)
    stalled = KNOWN[0] | {"step_s": 5 * KNOWN[0]["step_s"]}
    dirty = cli("calibrate", "steps", csv(*KNOWN, stalled), "--predict", asked, "--json")
    assert steps_s(dirty) == pytest.approx(steps_s(clean), rel=0.01)
    assert "line 8: step_s is over 1.5 times off" in dirty.err


def test_one_run_sets_the_speed_and_leaves_the_rest_assumed(cli, csv):
    runs = csv({"step_s": 4.0})
    result = cli("calibrate", "steps", runs, "--predict", runs, "--json")
    assert steps_s(result) == pytest.approx([4.0], rel=0.01)
    assert {"attention_cost", "tensor_cost", "nic_share"} <= set(result.json["assumed"]["h100"])
    assert "arithmetic_share" not in result.json["assumed"]["h100"]
    assert result.json["step_times"]["h100"]["nic_share"] == pytest.approx(
        default_step_times("h100").nic_share, rel=0.01
    )


def test_each_gpu_has_its_own_fit_and_predictions_keep_their_order(cli, csv):
    runs = csv({"gpu": "NVIDIA H100 80GB HBM3", "step_s": 3}, {"gpu": "A100-SXM4", "step_s": 5})
    asked = csv({"gpu": "a100"}, {"gpu": "v100"}, {}, {"flash_attention": 1}, name="asked.csv")
    result = cli("calibrate", "steps", runs, "--predict", asked, "--json")
    a100_s, v100_s, h100_s, flash_s = steps_s(result)
    assert (a100_s, h100_s) == pytest.approx((5, 3), rel=0.01)
    assert v100_s > 2 * a100_s
    assert 0.6 * h100_s < flash_s < h100_s
    assert "no run on the v100, so its predictions use the default" in result.err
    assert "no run on the h100 with flash attention" in result.err


def test_a_run_that_may_not_fit_in_memory_is_predicted_with_a_warning(cli, csv):
    asked = csv({"sharding": "fsdp"}, {"hidden": 16384}, name="asked.csv")
    result = cli("calibrate", "steps", RUNS, "--predict", asked, "--json")
    assert len(steps_s(result)) == 2
    assert "line 3: the run may not fit in memory" in result.err


def test_into_marks_each_source_and_a_second_fit_changes_nothing(cli, tmp_path):
    site = tmp_path / "site.toml"
    found = cli("calibrate", "steps", RUNS, "--into", site, "--json").json
    saved, text = load_scenario(site), site.read_text()
    assert saved.step_times["h100"].model_dump() == found["step_times"]["h100"]
    assert (saved.cluster.gpu, saved.cluster.ring_over) == ("h100", "nccl")
    assert saved.sources["step_times.h100.arithmetic_share"] == "measured: llm-runs.csv"
    assert saved.sources["step_times.h100.score_bytes"] == "assumed: to fit llm-runs.csv"
    assert cli("calibrate", "steps", RUNS, "--into", site, "--json").json == found
    assert site.read_text() == text


def test_a_scenarios_own_gpu_can_be_fitted(cli, csv, tmp_path):
    site, runs = tmp_path / "site.toml", csv({"gpu": "Mine", "step_s": 3})
    assert "line 2: Unknown GPU 'Mine'" in cli("calibrate", "steps", runs).err
    site.write_text('[gpus.mine]\nlike = "h100"\ntflops = 500\n')
    assert cli("calibrate", "steps", runs, "--into", site).code == 0
    assert list(load_scenario(site).step_times) == ["mine"]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"dp": 4}, "line 3: gpus '8' is not tp × pp × cp × dp"),
        ({"dp": 4, "ulysses": 2}, "These columns are not read: ulysses"),
        ({"cp": 3, "seq_len": 3072}, "line 3: gpus '8' is not tp × pp × cp × dp (1 × 1 × 3 × 8)"),
        ({"cp": 3, "gpus": 24}, "line 3. cp (3) does not divide seq_len"),
        ({"precision": "fp4"}, "line 3: precision 'fp4' is not one of bf16, fp8"),
        ({"precision": "fp8", "gpu": "a100"}, "line 3: precision 'fp8' is more than its GPU can"),
        ({"Num Experts": 8}, "line 3: Num Experts '8.0' is not simulated"),
        ({"lora": 1}, "line 3: lora '1.0' is not simulated"),
        ({"zero_stage": 3}, "Write none or fsdp in a column named sharding"),
        ({"layers": 2.5}, "line 3: layers '2.5' is not a whole number"),
        ({"heads": None}, "line 3: heads '' is not a number"),
        ({"tp": 8, "dp": 1, "heads": 12}, "line 3. tp (8) does not divide heads"),
        ({"global_batch": 4}, "line 3: global_batch '4' is below dp × micro_batch"),
        ({"recompute": "some"}, "line 3: recompute 'some' is not one of none, selective, full"),
        ({"flash_attention": 2}, "line 3: flash_attention '2.0' is not one of"),
        ({"gpus": 16, "dp": 16, "nic_gbps": 0}, "line 3: nic_gbps '0' is not between"),
        ({"step_s": 0}, "line 3: step_s '0' is not between"),
        ({"step_s": 3000}, "Give step_s in seconds"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_written(cli, csv, tmp_path, change, complaint):
    runs = csv({"step_s": 3}, {"step_s": 3} | change)
    result = cli("calibrate", "steps", runs, "--into", tmp_path / "site.toml")
    assert result.code == 2
    assert complaint in result.err
    assert not (tmp_path / "site.toml").exists()


def test_columns_that_are_set_to_nothing_change_nothing(cli, csv):
    plain = cli("calibrate", "steps", csv({"step_s": 3}), "--json")
    unset = {"step_s": 3, "ep": 1, "fsdp": 0, "lora": "False", "cp": 1, "precision": "BF16"}
    assert cli("calibrate", "steps", csv(unset), "--json").json == plain.json


def test_runs_in_both_precisions_give_the_gain_of_fp8(cli, csv):
    known = [run | {"flash_attention": 1, "sequence_parallel": 1} for run in KNOWN]
    fp8 = [run | {"precision": "fp8", "step_s": run["step_s"] / 1.2} for run in known]
    asked = csv(known[3], fp8[3], name="asked.csv")
    slow_s, fast_s = steps_s(
        cli("calibrate", "steps", csv(*known, *fp8), "--predict", asked, "--json")
    )
    assert slow_s / fast_s == pytest.approx(1.2, rel=0.07)
    assert "with fp8, so" in cli("calibrate", "steps", csv(*known), "--predict", asked).err


def test_a_misspelt_optional_column_gets_a_warning(cli, csv):
    result = cli("calibrate", "steps", csv({"step_s": 3, "recomputation": "full"}))
    assert "If it means recompute" in result.err


def test_a_spreadsheets_file_reads_like_a_clean_one(tmp_path):
    table = pd.read_csv(RUNS).astype({"flash_attention": bool, "sequence_parallel": float})
    table = table.assign(recompute=table.recompute.str.upper()).rename(columns=str.title)
    text = table.rename(columns={"Step_S": "Step (s)"}).to_csv(sep=";", decimal=",", index=False)
    (tmp_path / "saved.csv").write_text(text, encoding="utf-16")
    site = load_scenario("default")
    saved, clean = (read_runs(path, site, timed=True) for path in (tmp_path / "saved.csv", RUNS))
    assert saved == clean


def test_the_manuals_command_runs(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = blocks("docs/llms.md", "sh")[0].replace("docs/examples", str(EXAMPLES))
    result = cli(*shlex.split(command)[1:])
    assert (result.code, result.out.count("8 × 8 × 1 × 8")) == (0, 2)


@pytest.mark.parametrize("node", [(8, "nccl"), (4, "gpus"), (8, "nodes")], ids=str)
@pytest.mark.parametrize(
    "shape",
    [
        pytest.param({"tp": 4, "pp": 4, "dp": 8, "sequence_parallel": 1}, id="3D"),
        pytest.param({"dp": 32, "sharding": "fsdp"}, id="FSDP"),
        pytest.param({"dp": 16, "sharding": "fsdp"}, id="FSDP on two nodes"),
        pytest.param({"tp": 2, "pp": 2, "dp": 2}, id="one node"),
        pytest.param({"tp": 8, "pp": 4, "dp": 4, "vp": 4}, id="interleaved"),
        pytest.param({"tp": 8, "pp": 2, "cp": 2, "dp": 4, "precision": "fp8"}, id="context, FP8"),
        pytest.param({"tp": 16, "pp": 2, "dp": 4}, id="tp over two nodes"),
        pytest.param({"tp": 2, "pp": 8, "dp": 1, "layers": 30}, id="uneven stages in a node"),
    ],
)
def test_a_lone_job_in_the_simulator_takes_the_predicted_time(cli, csv, tmp_path, shape, node):
    row, (node_gpus, ring_over) = ROW | {"flash_attention": 1, "recompute": "full"} | shape, node
    row["gpus"] = row["tp"] * row["pp"] * row.get("cp", 1) * row["dp"]
    site = tmp_path / "site.toml"
    site.write_text(
        f'[cluster]\ngpu = "h100"\nnic_gbps = 400\nring_over = "{ring_over}"\n'
        f"gpus_per_node = {node_gpus}\npods = 1\nracks_per_pod = 1\nnodes_per_rack = 32\n"
    )
    result = cli("calibrate", "steps", RUNS, "--predict", csv(row), "--into", site, "--json")

    llm = {key: row[key] for key in Llm.model_fields if key in row}
    scenario = load_scenario(site, {"llms": {"mine": llm}, "disturbances": CALM})
    simulator = Simulator(scenario)
    place = dict.fromkeys(range(row["gpus"] // node_gpus), node_gpus)
    simulator.start(hand_placed(("mine", place), models=models_of(scenario)))
    simulator.advance(500)
    assert simulator.jobs["last_iteration_s"] == pytest.approx(steps_s(result), rel=0.001)
