"""Scenario files as people save them."""

import pytest

from tf_gym.scenario.loading import load_scenario
from tf_gym.support.errors import InputError

CLEAN = "[cluster]\nnic_gbps = 12.5\nracks = [{nodes = 2, name = 'Å'}]\n"


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n\r\n").encode(),
        CLEAN.replace(" ", "\u00a0").encode(),
        CLEAN.upper().encode(),
    ],
)
def test_a_scenario_reads_the_same_however_it_was_saved(tmp_path, data):
    (tmp_path / "site.toml").write_bytes(data)
    expected = {"cluster": {"nic_gbps": 12.5, "racks": [{"nodes": 2, "name": "Å"}]}}
    assert load_scenario(tmp_path / "site.toml") == load_scenario(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("12.5", "12,5"), "'nic_gbps = 12,5': Write decimals with a point"),
        ("Our cluster\n" + CLEAN, "start a title or a note with #"),
        ("description = “ours”", "straight quotes"),
        ('[workload]\ntrace = "C:\\Users\\jobs.csv"', "forward slashes"),
        (CLEAN + "NIC_GBPS = 1", "set twice"),
        ("format_version = 3", "Upgrade"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("a." * 500_000 + "a = 1", "nested too deeply"),
        ("a = " + "9" * 5000, "not valid TOML"),
        ("#" * 5_000_000, "over the limit"),
    ],
    ids=lambda value: value[-20:],
)
def test_refusals_name_their_cause(tmp_path, text, message):
    (tmp_path / "site.toml").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=message):
        load_scenario(tmp_path / "site.toml")
