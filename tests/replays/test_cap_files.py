"""The CSV of `--site-cap`, as spreadsheets and programs save it."""

from datetime import UTC, datetime
from math import inf
from types import SimpleNamespace

import pytest

from tf_gym.replays.site_cap import site_caps
from tf_gym.support.errors import InputError

# A spreadsheet stores this date as 45809.
JUNE_1_S = datetime(2025, 6, 1, tzinfo=UTC).timestamp()


@pytest.fixture
def read(tmp_path):
    def read_rows(rows, epoch_s=JUNE_1_S):
        (path := tmp_path / "cap.csv").write_text(f"time_s,cap_w\n{rows}\n")
        jobs = SimpleNamespace(epoch_s=epoch_s, origin_s=0.0, span_s=5 * 86_400)
        caps = site_caps(path, jobs, UTC, 1000)
        return list(zip(caps.times_s, caps.caps_w, strict=True))

    return read_rows


@pytest.mark.parametrize("cell", ["", "-", "None", "inf"])
def test_these_lift_a_cap(read, cell):
    assert read(f"60,9000 W\n120,{cell}") == [(60, 9000), (120, inf)]


@pytest.mark.parametrize("cell", ["#N/A", "NaN", "unknown"])
def test_a_cap_that_went_missing_does_not_count_as_none(read, cell):
    with pytest.raises(InputError, match=f"line 3: cap_w '{cell}' is no cap"):
        read(f"60,9000\n120,{cell}\n180,8000")


def test_a_column_without_watts_is_named(read):
    with pytest.raises(InputError, match="no watts in cap_w"):
        read("60,\n120,")


@pytest.mark.parametrize(
    ("rows", "epoch_s"),
    [("45810.5,9000\n45810.625,", JUNE_1_S), ("45810.5,9000", None), ("45810,9000", JUNE_1_S)],
)
def test_a_spreadsheets_dates_are_not_read_as_seconds(read, rows, epoch_s):
    with pytest.raises(InputError, match=r"line 2: .* a spreadsheet's date"):
        read(rows, epoch_s)


def test_seconds_of_the_same_size_still_are(read):
    assert read("43200,9000\n46800,") == [(43_200, 9000), (46_800, inf)]
    assert read("0,\n45810.5,9000") == [(0, inf), (45_810.5, 9000)]
