"""Scenarios: the ways to give one, the presets, and what is refused."""

import re
from pathlib import Path

import pytest

from tf_gym import Scenario, load_scenario
from tf_gym.cluster.fabric import build_fabric
from tf_gym.scenario.base import Settings
from tf_gym.scenario.loading import parse_assignments, preset_names

DOCS = Path(__file__).parents[2] / "docs"


def test_a_dict_a_file_and_assignments_agree(tmp_path):
    (tmp_path / "site.toml").write_text(
        "[cluster]\ngpu = 'H100'\n[disturbances.traffic]\nshare = 0"
    )
    scenario = load_scenario(
        {"cluster": {"gpu": "h100"}, "disturbances": {"traffic": {"share": 0}}}
    )
    assigned = parse_assignments(["cluster.gpu=h100", "disturbances.traffic.share = 0"])
    assert scenario == load_scenario(tmp_path / "site.toml") == load_scenario({}, assigned)
    assert (scenario.cluster.gpus, scenario.disturbances.traffic.mean_s) == (256, 15)


@pytest.mark.parametrize("name", preset_names())
def test_a_preset_survives_json_and_overrides(name):
    preset = load_scenario(name)
    assert Scenario.model_validate_json(preset.model_dump_json()) == preset
    longer = {"control": {"stack": 8}}
    assert load_scenario(preset, longer) == load_scenario(name, longer) != preset


def test_presets_have_their_stated_sizes():
    gpus = {name: load_scenario(name).cluster.gpus for name in preset_names()}
    assert gpus == dict.fromkeys(["default", "contended", "paper", "philly", "superpod"], 256) | {
        "llm": 512,
        "capped": 512,
        "queue": 256,
        "queue-llm": 512,
        "queue-capped": 512,
        "small": 64,
        "hyperscale": 16_384,
        "supercloud": 448,
        "heterogeneous": 96,
    }


def test_the_fingerprint_follows_only_what_can_change_a_result():
    assert load_scenario().fingerprint() == Scenario().fingerprint()
    assert len({load_scenario(name).fingerprint() for name in preset_names()}) == len(
        preset_names()
    )


def test_a_trace_is_found_beside_its_scenario(tmp_path):
    (tmp_path / "site.toml").write_text("workload.trace = 'jobs.csv'")
    assert load_scenario(tmp_path / "site.toml").workload.trace == str(tmp_path / "jobs.csv")


def test_uneven_racks_are_put_in_pod_order():
    racks = [
        {"nodes": 1, "pod": 7, "gpu": "v100", "uplink_gbps": 8},
        {"nodes": 2, "gpus_per_node": 4},
    ]
    fabric = build_fabric(load_scenario({"cluster": {"racks": racks}}).cluster)
    assert (fabric.node_pod.tolist(), fabric.node_gpus.tolist()) == ([0, 0, 1], [4, 4, 8])
    assert [fabric.gpu_types[index] for index in fabric.node_gpu_type] == ["a100", "a100", "v100"]
    assert (fabric.cable_bytes_per_s / 1e9).tolist() == [12.5] * 3 + [25, 1] + [25, 25]


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("clustre.pods=1", "clustre.*cluster"),
        ("cluster.pod=1", "cluster: .*pods"),
        ("cluster.gpu=a10", "a100"),
        ("cluster.pods=0", "cluster.pods: .*1, not 0"),
        ("cluster.pods=1.5", "cluster.pods: .*integer"),
        ("cluster.pods=true", "must be a number"),
        ("cluster.pods=16384", "over the limit"),
        ("cluster.nic_gbps=0", "cluster.nic_gbps"),
        ("cluster.nic_gbps=nan", "finite"),
        ("cluster.racks=[{nodes = 2, hosts = ['a']}]", "Name every node"),
        ("control.levers=all", "'both', 'power' or 'grouping'"),
        ("control.step_s=0.05", "Lengthen the step"),
        ("disturbances.traffic.low=0.9", "Swap them"),
        ("cluster.pods", "section.key=value"),
    ],
)
def test_a_bad_setting_names_its_key_or_remedy(assignment, message):
    with pytest.raises(ValueError, match=message):
        load_scenario(overrides=parse_assignments([assignment]))


def test_every_key_is_in_the_manual():
    manual = "".join(page.read_text(encoding="utf-8") for page in DOCS.glob("*.md"))
    named = {
        word for code in re.findall("`([^`\n]+)`", manual) for word in re.findall(r"\w+", code)
    }
    keys = {
        key
        for section in Settings.__subclasses__()
        if section.__module__.startswith("tf_gym.scenario")
        for key in section.model_fields
    }
    assert keys - named == set()


@pytest.mark.parametrize(
    "assignment",
    [
        "cluster.nvlink_gbps=true",
        "cluster.racks=[{nodes = 1, gpus_per_node = true}]",
        "workload.gpu_time_by_size.8=true",
        "workload.models_by_size.1.gpt2=true",
        "workload.gpu_power_quantiles_w=[true, 90]",
        "format_version=true",
    ],
)
def test_true_is_never_a_number(assignment):
    with pytest.raises(ValueError, match="must be a number"):
        load_scenario(overrides=parse_assignments([assignment]))


@pytest.mark.parametrize("hosts", [[["a", "A"]], [["a", "b"], ["c", "a"]]])
def test_a_host_is_one_node(hosts):
    racks = [{"nodes": 2, "hosts": names} for names in hosts]
    with pytest.raises(ValueError, match="the host 'a' twice"):
        load_scenario({"cluster": {"racks": racks}})


@pytest.mark.parametrize(
    ("scenario", "assignment", "key"),
    [
        ("heterogeneous", "cluster.nodes_per_rack=4", "cluster.nodes_per_rack"),
        ("heterogeneous", "cluster.gpu=h100", "cluster.gpu"),
        ({"cluster": {"pods": 3, "racks": [{"nodes": 2}]}}, "control.stack=2", "cluster.pods"),
        ("default", "workload.trace_load=0.5", "workload.trace_load"),
        ({"workload": {"trace": "a.csv"}}, "workload.duration_sigma=1", "workload.duration_sigma"),
    ],
)
def test_a_setting_without_effect_is_pointed_out(scenario, assignment, key):
    with pytest.warns(UserWarning, match=f"{key} has no effect, because"):
        load_scenario(scenario, parse_assignments([assignment]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", preset_names())
def test_what_a_preset_or_a_stored_scenario_sets_raises_no_doubt(name):
    preset = load_scenario(name, trace="jobs.csv")
    assert load_scenario(preset.model_dump()) == preset
    assert load_scenario(name, {"cluster": {"racks": [{"nodes": 3}]}}).cluster.nodes == 3


@pytest.mark.parametrize(
    ("assignment", "values"),
    [
        ('a."gpt-2.7b".c=1', {"a": {"gpt-2.7b": {"c": 1}}}),
        ("a . 'x=y.z' = b=c", {"a": {"x=y.z": "b=c"}}),
        ("a={'b.c' = 2}", {"a": {"b.c": 2}}),
        ("a=1\nb=2", {"a": "1\nb=2"}),
    ],
)
def test_an_assignments_key_is_read_as_in_toml(assignment, values):
    assert parse_assignments([assignment]) == values
