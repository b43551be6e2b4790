import json
from unittest import mock

import pynvml
import pytest

from benchmarks.live.stand_in import FOUND_MW
from tf_gym.live.gpus import Nvml
from tf_gym.live.journal import JOURNAL_NAME, Journal
from tf_gym.live.limits import Bounds, Limits
from tf_gym.support.errors import InputError


@pytest.fixture
def log():
    return []


@pytest.fixture
def limits(gpus, tmp_path, log):
    return Limits(gpus, tmp_path, Bounds(200), log.append)


def test_power_is_the_energy_counters_mean_where_there_is_one(gpus, records):
    assert (first := gpus.read("a")).power_w == 250
    assert (first.limit_w, first.default_w, first.bounds_w) == (380, 400, (100, 400))
    readings = []
    for now_s, energy_mj in (10, 5_000_000), (12, 5_620_000), (13, 7):
        records["energy_mj"] = energy_mj
        with mock.patch("time.monotonic", return_value=now_s):
            readings.append(gpus.read("a").power_w)
    assert readings == [250, 310, 250]  # In the last, the driver has restarted.


def test_no_driver_is_a_clear_error(records, monkeypatch):
    monkeypatch.delenv("STAND_IN_NVML")
    with pytest.raises(InputError, match="NVIDIA driver"):
        Nvml()


def test_what_may_be_asked_is_within_the_bounds_the_hardware_and_what_was_found(gpus, tmp_path):
    def allowed(bounds):
        return Limits(gpus, tmp_path, bounds, print).allowed_w(gpus.read("a"))

    assert allowed(Bounds(50)) == (100, 380)
    assert allowed(Bounds(200, 300)) == (200, 300)
    assert allowed(Bounds(390)) is allowed(None) is None


def test_the_journal_is_on_disk_before_a_limit_changes(limits, gpus, records, tmp_path):
    seen, journal, real = [], tmp_path / JOURNAL_NAME, gpus.set_limit_mw
    gpus.set_limit_mw = lambda *args: (seen.append(json.loads(journal.read_text())), real(*args))
    limits.hold({"b": 250.5})
    entry = {"found_mw": FOUND_MW, "ours_mw": [FOUND_MW, 250_500]}
    assert seen == [{"format_version": 1, "gpus": {"b": entry}}]
    assert records["limit_mw"].tolist() == [FOUND_MW, 250_500]
    limits.hold({})
    assert records["limit_mw"].tolist() == [FOUND_MW] * 2
    assert not journal.exists()


def test_nothing_changes_if_the_journal_cannot_be_written(gpus, records, tmp_path, log):
    (tmp_path / "file").touch()
    Limits(gpus, tmp_path / "file", Bounds(200), log.append).hold({"a": 250})
    assert not records["sets"].any()
    assert "Cannot set a limit" in log[0]


def test_restore_puts_back_what_a_dead_agent_found(limits, records, tmp_path, cli):
    limits.hold({"a": 250, "b": 300})
    limits.hold({"a": 220, "b": 300})
    assert "restored: 2" in cli("agent", "--restore", "--state-dir", tmp_path).out
    assert records["limit_mw"].tolist() == [FOUND_MW] * 2
    assert "restored: 0" in cli("agent", "--restore", "--state-dir", tmp_path).out


def test_a_limit_that_someone_else_sets_meanwhile_stands(limits, records):
    limits.hold({"a": 300})
    records["limit_mw"][0] = 260_000
    limits.hold({"a": 300})
    limits.restore()
    assert records["limit_mw"][0] == 260_000


def test_a_lost_gpu_stays_in_the_journal_and_spares_the_rest(limits, gpus, records, log):
    limits.hold({"a": 250, "b": 250})
    records["fault"][0] = pynvml.NVML_ERROR_GPU_IS_LOST
    limits.restore()
    limits.restore()
    assert gpus.read("a").power_w is None
    assert (limits.held, records["limit_mw"][1], len(log)) == ({"a"}, FOUND_MW, 1)
    records["fault"] = 0
    limits.restore()
    assert records["limit_mw"][0] == FOUND_MW


def test_a_refused_limit_is_told_once(limits, records, log):
    records["set_fault"] = pynvml.NVML_ERROR_NO_PERMISSION
    limits.hold({"a": 250})
    limits.hold({"a": 250})
    assert log == ["Cannot set a limit. a: Insufficient Permissions"]


def test_a_damaged_journal_is_kept_and_named(gpus, tmp_path, cli):
    (tmp_path / JOURNAL_NAME).write_text('{"format_version": 1, "gpus": {"a": 38')
    result = cli("agent", "--restore", "--state-dir", tmp_path)
    assert result.code
    assert "nvidia-smi" in result.err
    assert (tmp_path / JOURNAL_NAME).exists()


@pytest.mark.parametrize(
    ("now_mw", "left_mw"), [(320_000, FOUND_MW), (360_000, FOUND_MW), (200_000, 200_000)]
)
def test_after_a_crash_our_limit_is_undone_however_late_or_rounded_and_anothers_stays(
    limits, gpus, records, tmp_path, now_mw, left_mw
):
    limits.hold({"a": 360})
    limits.hold({"a": 320.4})
    records["limit_mw"][0] = now_mw
    Limits(gpus, tmp_path, None, print).restore()
    assert records["limit_mw"][0] == left_mw


def test_a_folder_that_others_can_write_to_is_refused(gpus, tmp_path):
    tmp_path.chmod(0o777)
    with pytest.raises(InputError, match="Another user can write"):
        Limits(gpus, tmp_path, None, print)


def test_the_spare_serves_where_the_journal_is_damaged_and_goes_with_it(limits, tmp_path, cli):
    limits.hold({"a": 250})
    (tmp_path / JOURNAL_NAME).write_text("")
    assert "restored: 1" in cli("agent", "--restore", "--state-dir", tmp_path).out
    assert not Journal(tmp_path).spare.parent.exists()


def test_a_spare_that_others_can_write_to_is_not_believed(limits, gpus, tmp_path):
    limits.hold({"a": 250})
    (tmp_path / JOURNAL_NAME).unlink()
    Journal(tmp_path).spare.parent.chmod(0o777)
    assert not Limits(gpus, tmp_path, None, print).held
