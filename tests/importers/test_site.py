import pytest

from tf_gym.importers.site import assumed_keys, update_site
from tf_gym.importers.trace import read_trace
from tf_gym.scenario.loading import load_scenario

JOBS = "job_id,submit_s,gpus,duration_s,tenant,node_list\n=1+1,0,4,100,[red]x,n1\nb,5,0,9,,\n"
POWER = "name,utilization.gpu,power.draw\nTesla V100,0,30.5\nTesla V100,80,150.5\n"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "jobs.csv").write_text(JOBS)
    (tmp_path / "power.csv").write_text(POWER)
    (tmp_path / "topology.conf").write_text("SwitchName=a Nodes=n[1-3]\nSwitchName=b Nodes=m1\n")
    return tmp_path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_three_imports_build_a_site_that_can_be_moved(cli, folder, monkeypatch):
    into = ("--into", "a/site.toml", "--json")
    racks = cli("import", "topology", "topology.conf", "--set", "cluster.gpus_per_node=4", *into)
    jobs = cli("import", "trace", "jobs.csv", *into)
    power = cli("import", "telemetry", "power.csv", *into)
    assert racks.json.items() >= {"nodes": 4, "racks": 2}.items()
    assert jobs.json.items() >= {"jobs": 1, "gpu_seconds": 400, "skipped": 1}.items()
    assert power.json.items() >= {"samples": 2, "gpus": 1, "mean_power_w": 90.5}.items()
    assert not racks.err + jobs.err + power.err

    (folder / "a").rename(folder / "b")
    site = load_scenario("b/site.toml")
    monkeypatch.chdir(folder / "b")
    assert (site.cluster.gpus, site.cluster.gpu) == (16, "v100")
    assert set(site.workload.gpu_power_quantiles_w) == {150.5}
    assert list(read_trace(site.workload.trace).job_id) == ["=1+1"]
    assert site.sources["cluster.racks"] == "measured: topology.conf"
    assert site.sources["cluster.gpus_per_node"] == "set by hand"
    assert site.sources["cluster.nic_gbps"].startswith("assumed")


def test_what_the_user_wrote_is_kept(folder):
    site = folder / "site.toml"
    written = "# Ours\n[Cluster]\nNIC_gbps = 400  # from the invoice\n"
    site.write_text("\ufeff" + written + "GPU = 'a40'\n")
    scenario = update_site(site, {"cluster": {"gpu": "h100"}}, "log")
    assert written.split("\n", 1)[1] in site.read_text()
    assert "# Ours" in site.read_text()
    assert (scenario.cluster.nic_gbps, scenario.cluster.gpu) == (400, "h100")
    assert "cluster.nic_gbps" not in assumed_keys(scenario)
    assert "cluster.gpus_per_node" in assumed_keys(scenario)
    site.write_text(site.read_text().replace("NIC_", "gpus_per_node = 2\nNIC_"))
    assert "cluster.gpus_per_node" not in assumed_keys(load_scenario(site))


@pytest.mark.parametrize(
    "command",
    [
        "trace power.csv --into site.toml",
        "trace jobs.csv --into other.toml",
        "trace jobs.csv --into jobs.csv",
        "trace jobs.csv --out power.csv",
        "telemetry jobs.csv --into site.toml",
        "topology jobs.csv --into site.toml",
        "topology topology.conf --into site.toml --set cluster.gpus_per_node=0",
        "topology topology.conf --into site.toml --set cluster.racks.x=0",
        "topology topology.conf --set cluster.gpus_per_node=4",
    ],
)
def test_a_failed_import_changes_nothing(cli, folder, command):
    update_site("site.toml", {"cluster": {"gpu": "h100"}}, "log")
    (folder / "other.toml").write_text("[project]\nname = 'other'\n")
    before = contents(folder)
    result = cli("import", *command.split())
    assert (result.code, result.out, result.err[:6]) == (2, "", "Error:")
    assert contents(folder) == before


def test_the_copy_of_a_trace_overwrites_nothing_and_is_not_repeated(cli, folder):
    (folder / "site.jobs.csv").write_text("someone's notes")
    cli("import", "trace", "jobs.csv", "--into", "site.toml")
    first = contents(folder)
    cli("import", "trace", "jobs.csv", "--into", "site.toml")
    assert contents(folder) == first
    assert first["site.jobs.csv"] == b"someone's notes"
    assert b"'=1+1" in first["site.jobs-2.csv"]


def test_without_a_file_it_prints_the_sacct_command(cli):
    assert "sacct --allusers" in cli("import", "trace").out


def test_contradictions_are_pointed_out(cli, folder):
    cli("import", "topology", "topology.conf", "--nodes", "m1", "--into", "site.toml")
    warnings = cli("import", "trace", "jobs.csv", "--into", "site.toml").err
    assert "up to 4 GPUs a node" in warnings
    assert "in no rack, such as n1" in warnings


def test_idle_and_unknown_gpus(cli, folder):
    (folder / "power.csv").write_text("name,utilization.gpu,power.draw\n[red]x,0,30.5\n")
    result = cli("import", "telemetry", "power.csv", "--into", "site.toml")
    assert "[red]x" in result.out
    assert "No GPU was busy" in result.err
    assert not load_scenario("site.toml").workload.gpu_power_quantiles_w
    cli("import", "telemetry", "power.csv", "--keep-idle", "--into", "site.toml")
    assert set(load_scenario("site.toml").workload.gpu_power_quantiles_w) == {30.5}


def test_an_override_takes_away_the_source_of_what_it_replaces(tmp_path):
    measured = {"workload": {"trace": "jobs.csv"}, "cluster": {"nic_gbps": 200, "pods": 1}}
    update_site(tmp_path / "site.toml", measured, "log")
    overrides = {"cluster": {"nic_gbps": 400, "pods": 1}}
    sources = load_scenario(tmp_path / "site.toml", overrides, "other.csv").sources
    assert [key for key, mark in sources.items() if mark == "measured: log"] == ["cluster.pods"]
