"""What a release must keep: each id's behaviour and the public surface.

The modules of tests/samples recorded them.
"""

import json

import pytest

from tests.samples import record, site_v0, v0
from tests.samples.record import SAMPLES, trajectory


@pytest.mark.parametrize("placement", ["tiresias", "hived"])
def test_v0_follows_its_recorded_trajectory(placement):
    recorded = json.loads((SAMPLES / f"trajectory-{placement}.json").read_text())
    played = trajectory(placement)
    for name, values in recorded.items():
        assert played[name] == pytest.approx(values, rel=1e-4, abs=1e-5), (
            f"{name} changed. New dynamics, observations or rewards need a new environment id."
        )


@pytest.mark.parametrize("case", v0.CASES)
def test_v0_plays_its_recorded_episodes(case):
    recorded = json.loads(v0.RECORDING.read_text())[case]
    assert min(recorded["started"] + recorded["ended"]) > 0
    assert (max(recorded["cost"]) > 0) == (case == "budget")
    played = v0.summary(v0.make(case), recorded["episode"][0])
    assert v0.differences(recorded, played, 1e-6) == [], (
        "New dynamics, observations or rewards need a new environment id."
    )


@pytest.mark.parametrize("case", site_v0.CASES)
def test_the_site_id_plays_its_recorded_episodes(case):
    recorded = json.loads(site_v0.RECORDING.read_text())[case]
    played = v0.summary(site_v0.make(case), recorded["episode"][0])
    assert v0.differences(recorded, played, 1e-6) == [], (
        "New dynamics, observations or rewards need a new environment id."
    )


def test_the_public_surface_keeps_the_recorded_one():
    present, files = record.surface(), (record.RELEASED_SURFACE, record.ADDED_SURFACE)
    promised = [line for path in files for line in path.read_text().splitlines()]
    broken = [old for old in promised if not any(record.keeps(line, old) for line in present)]
    assert broken == [], "These were promised, and are changed or gone."
    assert record.unpromised(present, promised) == [], (
        "To promise these: python -m tests.samples.record surface"
    )


@pytest.mark.parametrize(
    ("present", "kept"),
    [
        ("f(a, b=1, *, c=2)", True),
        ("f(a, b=1, d=0, *, e=None, c=2)", True),
        ("f(a, b=1, c=2)", True),
        ("f(a, d=0, b=1, *, c=2)", False),
        ("f(a, *, b=1, c=2)", False),
        ("f(a, b=None, *, c=None)", True),
        ("f(a, b, *, c=2)", False),
        ("f(a, b=1, *, c=2, e)", False),
        ("f(a, b=1)", False),
        ("g(a, b=1, *, c=2)", False),
    ],
)
def test_a_signature_may_gain_optional_parameters_and_nothing_else(present, kept):
    assert record.keeps(present, "f(a, b=1, *, c=2)") == kept
