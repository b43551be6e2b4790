"""Every importer finds the GPU that its file names, or says that it cannot."""

import json

import pytest

from tf_gym.importers.gpu_names import catalogue_name
from tf_gym.scenario.gpus import GPUS
from tf_gym.scenario.loading import load_scenario

PRODUCTS = {
    "v100": ["Tesla V100-PCIE-32GB", "teslav100"],
    "a40": ["NVIDIA A40"],
    "a100": ["NVIDIA A100-SXM4-80GB", "a100_80", "a10080gb", "a100sxm4", "a100_nvlink"],
    "a100-pcie": ["NVIDIA A100 80GB PCIe", "A100-PCIE-40GB"],
    "l40s": ["NVIDIA L40S", "nvidia_l40s"],
    "h100": ["NVIDIA H100 80GB HBM3", "nvidia_h100_80gb_hbm3_3g.40gb", "gpu:h100:8(S:0-1)"],
    "h100-pcie": ["NVIDIA H100 PCIe", "h100pcie", "NVIDIA-H100-PCIe"],
    "h200": ["NVIDIA H200", "h200_sxm"],
    "gh200": ["NVIDIA GH200 120GB", "NVIDIA GH200 144G HBM3e", "nvidia_gh200_480gb"],
    "b200": ["NVIDIA B200"],
    None: [
        *("NVIDIA GB200", "NVIDIA B300", "NVIDIA H100 NVL", "h100nvl", "NVIDIA H200 NVL"),
        *("NVIDIA H800", "NVIDIA H20", "NVIDIA L40", "NVIDIA L4", "NVIDIA A10", "NVIDIA A10G"),
        *("NVIDIA RTX A4000", "NVIDIA RTX A400", "NVIDIA RTX A1000", "Quadro P1000", "MI300X"),
    ],
}


def telemetry(*products):
    rows = (f"{index}, {name}, 98 %, 300 W\n" for index, name in enumerate(products))
    return "telemetry", "index, name, utilization.gpu [%], power.draw [W]\n" + "".join(rows)


def dcgm(*products):
    return "telemetry", "".join(
        f'DCGM_FI_DEV_POWER_USAGE{{gpu="{index}",modelName="{name}"}} 300\n'
        for index, name in enumerate(products)
    )


def sacct(*products):
    rows = (
        f"{job}|2025-03-03T08:00:00|60|gres/gpu:{name}=8,gres/gpu=8\n"
        for job, name in enumerate(products, 1)
    )
    return "trace", "JobID|Submit|ElapsedRaw|AllocTRES\n" + "".join(rows)


def sacct_json(*products):
    time = {"submission": 1.7e9, "start": 1.7e9, "end": 1.7e9 + 60}
    held = ([{"type": "gres", "name": f"gpu:{name}", "count": 8}] for name in products)
    jobs = [{"job_id": n, "time": time, "tres": {"allocated": t}} for n, t in enumerate(held, 1)]
    return "trace", json.dumps({"jobs": jobs})


def job_table(*products):
    return "trace", "submit_s,gpus,duration_s,gpu_type\n" + "".join(
        f"0,8,60,{p}\n" for p in products
    )


def hosts(*products):
    rows = (f"n{index},r{index},gpu:{name}:8\n" for index, name in enumerate(products))
    return "topology", "host,rack,gres\n" + "".join(rows)


every_log = pytest.mark.parametrize("log", [telemetry, dcgm, sacct, sacct_json, job_table, hosts])


@pytest.fixture
def imported(cli, tmp_path):
    """Imports a log into a site that starts as `before`. Returns the site and the warnings."""

    def run(log, before=None):
        site, path = tmp_path / "site.toml", tmp_path / "log.txt"
        if before:
            site.write_text(before)
        path.write_text(log[1])
        result = cli("import", log[0], path, "--into", site, "--json")
        assert result.code == 0, result.err
        return load_scenario(site), " ".join(result.err.split())

    return run


@pytest.mark.parametrize("name", PRODUCTS)
def test_products_have_their_catalogue_names(name):
    assert {product: catalogue_name(product) for product in PRODUCTS[name]} == dict.fromkeys(
        PRODUCTS[name], name
    )


def test_every_catalogue_name_is_its_own():
    assert [catalogue_name(name.upper()) for name in GPUS] == list(GPUS)


@every_log
def test_a_known_gpu_becomes_the_sites(imported, log):
    site, warned = imported(log("nvidia_h200", "h200"))
    assert (site.cluster.gpu, site.sources["cluster.gpu"]) == ("h200", "measured: log.txt")
    assert warned == ""


@every_log
def test_an_unknown_gpu_is_named_with_its_relative(imported, log):
    site, warned = imported(log("gb200"))
    assert site.sources["cluster.gpu"].startswith("assumed")
    for part in ("gb200", "simulates a100", 'like = "b200"'):
        assert part in warned


@every_log
def test_a_sites_own_gpu_is_known_by_its_name(imported, log):
    site, warned = imported(log("nvidia_h100_nvl"), '[gpus.h100-nvl]\nlike = "h100-pcie"\n')
    assert (site.cluster.gpu, warned) == ("h100-nvl", "")


@pytest.mark.parametrize("log", [telemetry, sacct])
def test_a_mixed_log_sets_nothing_and_names_each_gpu(imported, log):
    site, warned = imported(log("l40s", "h200", "rtx30"))
    assert site.cluster.gpu == "a100"
    assert "names h200, l40s, but" in warned
    assert "names rtx30, which" in warned


def test_a_mixed_table_of_hosts_gives_each_rack_its_gpu(imported):
    site, warned = imported(hosts("l40s", "b200", "mi300x"))
    assert [rack.gpu for rack in site.cluster.racks] == ["l40s", "b200", None]
    assert "mi300x" in warned
    assert "names gpu:b200" not in warned
    # A log of one rack's GPUs says nothing of the rack that has no type.
    assert imported(telemetry("NVIDIA B200"))[0].cluster.gpu == "a100"


@pytest.mark.parametrize("cell", ["8", "gpu:8(S:0-1)", "(null)"])
def test_a_count_is_no_unknown_gpu(imported, cell):
    assert imported(("topology", f"host,rack,gres\nn0,r0,{cell}\n"))[1] == ""


@pytest.mark.parametrize(
    ("log", "before", "after", "warns"),
    [
        (sacct, "a100", "a100", True),
        (sacct, "h100-pcie", "h100-pcie", False),
        (telemetry, "h100-pcie", "h100", False),
        (telemetry, "capped", "capped", False),
    ],
)
def test_only_telemetry_replaces_a_gpu_that_is_set(imported, log, before, after, warns):
    text = f'[cluster]\ngpu = "{before}"\n[gpus.capped]\nlike = "h100"\ndefault_w = 500\n'
    site, warned = imported(log("h100"), text)
    assert (site.cluster.gpu, "names h100, but" in warned) == (after, warns)


def test_a_curve_left_behind_is_pointed_out(imported):
    curve = "".join(f"{k} = {v}\n".lower() for k, v in GPUS["a100"].curves["vision"])
    assert "a100 is unused" in imported(sacct("h200"), f"[power.curves.a100.all]\n{curve}")[1]


def test_a_type_that_only_the_request_names(imported):
    log = "Submit|ElapsedRaw|AllocTRES|ReqTRES\n2025-03-03T08:00:00|60|gres/gpu=8|gres/gpu:b200=8\n"
    assert imported(("trace", log))[0].cluster.gpu == "b200"
