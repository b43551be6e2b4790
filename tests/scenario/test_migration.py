"""Scenarios of format 1."""

import pytest

from tf_gym.scenario.loading import as_plain_values, load_scenario

CURVE = (
    "demand_w = 220\ntop_w = 400\ncrest = 1.1\ngive = 0.8\nslope = 0.2\ncorner = 0.5\nsteep = 1\n"
)
SITE = f"""format_version = 1
[power.curves.a100.all]
{CURVE}[power.curves.a100.speech]
{CURVE}[sources]
"power.curves.a100.all.demand_w" = "measured: sweep.csv"
"""


@pytest.fixture
def load(tmp_path):
    def loaded(text, **overrides):
        (tmp_path / "old.toml").write_text(text)
        return load_scenario(tmp_path / "old.toml", overrides)

    return loaded


def forms(scenario):
    return scenario.power.hosts, scenario.cluster.ring_over


@pytest.mark.parametrize("text", [SITE, SITE.removeprefix("format_version = 1\n")])
def test_a_sites_file_gets_real_hosts_nccls_ring_and_its_sweeps_meaning(load, text):
    site = load(text)
    assert forms(site) == ("air", "nccl")
    assert site.sources["power.hosts"].startswith("assumed")
    assert [curve.includes_waits for curve in site.power.curves["a100"].values()] == [True, False]
    assert load_scenario(as_plain_values(site)) == site


def test_what_a_file_or_an_override_says_stays(load):
    own = load(SITE + '[cluster]\nring_over = "nodes"\n[power]\nswitch_w = 250\n')
    assert (*forms(own), own.power.switch_w) == ("air", "nodes", 250)
    overridden = load(SITE, power={"hosts": "constant"})
    assert forms(overridden) == forms(load_scenario(overridden, {"control": {"stack": 2}}))
    assert forms(overridden) == ("constant", "nccl")


def test_other_files_keep_their_meaning(load):
    assert load("format_version = 1").fingerprint() == load_scenario().fingerprint()
    assert forms(load(SITE.replace("version = 1", "version = 2"))) == ("constant", "nodes")


@pytest.mark.parametrize("text", ["format_version = 1", SITE])
def test_a_stored_run_still_has_the_scenario_of_its_file(load, text):
    scenario = load(text)
    stored = as_plain_values(scenario) | {"format_version": 1}
    stored["power"]["switch_w"], stored["cluster"]["ring_over"] = 250.0, "nodes"
    for section in stored["power"], *stored["power"]["curves"].get("a100", {}).values():
        for key in "hosts", "starved", "includes_waits":
            section.pop(key, None)
    stored["sources"] = {key: why for key, why in stored["sources"].items() if "measured" in why}
    assert load_scenario(stored).fingerprint() == scenario.fingerprint()


@pytest.mark.parametrize("key", ["power", "cluster", "sources"])
def test_a_section_that_is_no_table_is_refused_by_name(key):
    with pytest.raises(ValueError, match=key):
        load_scenario({"format_version": 1, "sources": {"a": "b"}, key: 3})
