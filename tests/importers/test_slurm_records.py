"""What real sites' accounting holds, and what programs do to it on the way."""

import itertools
import json
from datetime import UTC, datetime

import pytest

from tf_gym.importers import json_lists
from tf_gym.importers.trace import read_trace
from tf_gym.support.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")

T0 = 1_750_000_020
HEADER = "JobID|User|Submit|Start|End|ElapsedRaw|AllocTRES|State"


def row(job, submit, start, end, gpus=1, state="COMPLETED", elapsed=None, user="ann"):
    tres = gpus if isinstance(gpus, str) else f"gres/gpu={gpus}"
    elapsed = (end or 99) - start if elapsed is None else elapsed
    times = (T0 + submit, T0 + start, T0 + end if end else "Unknown")
    return "|".join(map(str, (job, user, *times, elapsed, tres, state)))


def as_json(rows, clusters=("one",)):
    jobs = []
    for line, cluster in zip(rows, itertools.cycle(clusters)):
        job, user, *times, tres, state = line.replace("Unknown", "0").split("|")
        time = dict(zip(("submission", "start", "end", "elapsed"), map(int, times), strict=True))
        items = [(*k.partition("/")[::2], n) for k, n in (t.split("=") for t in tres.split(","))]
        allocated = [{"type": kind, "name": name, "count": int(n)} for kind, name, n in items]
        record = {"job_id": int(job), "user": user, "cluster": cluster, "time": time}
        jobs.append(record | {"state": {"current": [state]}, "tres": {"allocated": allocated}})
    return json.dumps({"jobs": jobs})


def as_table(rows, without=()):
    keep = [at for at, name in enumerate(HEADER.split("|")) if name not in without]
    return "".join("|".join(r.split("|")[at] for at in keep) + "\n" for r in (HEADER, *rows))


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "jobs").write_text(text, encoding="utf-8")
        return read_trace(tmp_path / "jobs")

    return read


@pytest.fixture(params=[as_table, as_json])
def form(request):
    return request.param


def runs(trace):
    start_s = trace.start_s + trace.origin_epoch_s - T0
    return sorted(zip(start_s.tolist(), trace.duration_s.tolist(), trace.gpus, strict=True))


@pytest.mark.parametrize("spelt", ["4210.0", "4210.00", "4210,0", "4.210", "4,210", "4.210e+03"])
@pytest.mark.parametrize("without", [(), ("User",)])
def test_an_id_saved_as_a_number_is_still_a_job(read, spelt, without):
    assert list(read(as_table([row(spelt, 0, 5, 65)], without)).job_id) == ["4210"]


@pytest.mark.parametrize(
    "ids",
    [
        ("31", "31.0", "31.1"),
        ("31.0", "31.0", "31.1"),
        ("31", "31", "31.1"),
        ("31", "31.batch", "31.100"),
        ("31_2", "31_2.0", "31_2.ext+"),
        ("31+0", "31+0.0+1", "31+0.interactive"),
        ("31.head", "31.head.0", "31.head.1"),
    ],
)
@pytest.mark.parametrize("without", [(), ("User",)])
def test_steps_are_left_out_however_the_ids_were_saved(read, ids, without):
    steps = [row(ids[1], 5, 5, 66, 2, user=""), row(ids[2], 20, 20, 30, 1, user="")]
    trace = read(as_table([row(ids[0], 0, 5, 65, 4), *steps], without))
    assert (runs(trace), sum(trace.skipped.values())) == ([(5, 60, 4)], 2)


def test_jobs_whose_ids_were_rounded_stay_apart(read):
    with pytest.warns(UserWarning, match="ids that were rounded"):
        assert len(read(as_table([row("1.23457E+11", 0, 5, 65)] * 2))) == 2


SEVERAL = {
    "resized, keeping its start": (
        [
            row(9, 0, 10, 30, 8, "RESIZING"),
            row(9, 30, 10, 70, 4, "RESIZING"),
            row(9, 70, 10, 80, 2),
        ],
        [(10, 20, 8), (30, 40, 4), (70, 10, 2)],
    ),
    "resized, with a new start": (
        [row(9, 0, 10, 30, 8, "RESIZING"), row(9, 30, 30, 70, 4)],
        [(10, 20, 8), (30, 40, 4)],
    ),
    "resized, in two dumps": (
        [row(9, 0, 10, 30, 8, "RESIZING"), row(9, 30, 10, 70, 4)] * 2,
        [(10, 20, 8), (30, 40, 4)],
    ),
    "running in the earlier dump": (
        [row(9, 0, 10, None, 2, "RUNNING"), row(9, 0, 10, 500, 2)],
        [(10, 490, 2)],
    ),
    "running in both dumps": (
        [row(9, 0, 10, None, 2, "RUNNING", 50), row(9, 0, 10, None, 2, "RUNNING", 700)],
        [(10, 700, 2)],
    ),
    "cut to each dump's period": ([row(9, 0, 10, 50), row(9, 0, 40, 90)], [(10, 80, 1)]),
    "requeued": (
        [row(9, 0, 10, 50, 1, "REQUEUED"), row(9, 50, 60, 90)],
        [(10, 40, 1), (60, 30, 1)],
    ),
    "two jobs with one number": (
        [row(9, 0, 10, 50), row(9, 5, 20, 40)],
        [(10, 40, 1), (20, 20, 1)],
    ),
}


@pytest.mark.parametrize("case", SEVERAL)
def test_each_second_counts_once_in_any_order(read, form, case):
    rows, expected = SEVERAL[case]
    for order in set(itertools.permutations(rows)):
        trace = read(form(order))
        assert runs(trace) == expected
        assert len(trace) + sum(trace.skipped.values()) == len(rows)


@pytest.mark.parametrize("without", ["Submit", "State", "End", "ElapsedRaw"])
def test_a_resizing_is_found_with_a_field_missing(read, without):
    rows, expected = SEVERAL["resized, keeping its start"]
    assert runs(read(as_table(rows[::-1], [without]))) == expected


def test_json_dumps_may_be_joined_end_to_end(read):
    first, second = row(1, 0, 5, 9), row(2, 0, 6, 9)
    assert len(read(as_json([first]) + "\n" + as_json([first, second]))) == 2


@pytest.mark.parametrize(
    ("tres", "gpus"),
    [
        ("gres/gpu:2g.20gb=2,gres/gpu=2", 2),
        ("gres/gpu:nvidia_h100_80gb_hbm3_3g.40gb=1", 1),
        ("gres/shard=12,node=1", 1),
        ("gres/shard:l40=8,gres/shard=8,node=2", 2),
        ("cpu=4,gres/mps=25", 1),
    ],
)
def test_parts_of_a_gpu_count_whole_with_a_warning(read, form, tres, gpus):
    with pytest.warns(UserWarning, match="1 of the jobs .* counts as a whole GPU"):
        trace = read(form([row(1, 0, 5, 9, tres), row(2, 1, 5, 9, "gres/gpu:a100_80gb=4")]))
    assert list(trace.gpus) == [gpus, 4]


@pytest.mark.parametrize(
    ("field", "harm"),
    [("Account", "tenants may be"), ("User", "tenants may be"), ("NodeList", "will skip")],
)
def test_a_field_that_sacct_cut_short_is_pointed_out(read, field, harm):
    text = (
        f"    Submit ElapsedRaw  AllocTRES {field:>8}\n{'-' * 10} {'-' * 10} {'-' * 10} --------\n"
    )
    with pytest.warns(UserWarning, match=f"cut {field} short in 2 rows.*{harm}"):
        assert len(read((text + f"{T0}         60 gres/gpu=1 chemist+\n") * 2)) == 2


def dated(*times):
    return "JobID|Start|End|AllocTRES\n1|{}|{}|gres/gpu=1\n".format(*times)


def test_zone_names_carry_a_job_across_the_change_of_clocks(read):
    trace = read(dated("2025-10-26T02:40:00 CEST", "2025-10-26T02:10:00 CET"))
    assert trace.duration_s[0] == 1800
    assert trace.origin_epoch_s == datetime(2025, 10, 26, 0, 40, tzinfo=UTC).timestamp()


def test_a_name_that_zones_share_is_pointed_out(read):
    with pytest.warns(UserWarning, match="CST is taken as North America's"):
        assert read(dated("2025-06-01 08:00 CST", "2025-06-01 09:00 CST")).duration_s[0] == 3600


@pytest.mark.parametrize(
    "time",
    ["Ystday 14:02", "25 Apr 14:02", "14:02:11", "Mon 14:02:11", "6 Jun 2012", "20250601140211"],
)
def test_a_time_that_cannot_be_read_names_the_variable(read, time):
    with pytest.raises(InputError, match="follow SLURM_TIME_FORMAT"):
        read(dated(time, time))


def test_a_log_without_jobs_names_the_setting_to_blame(read, form):
    with pytest.raises(InputError, match="AccountingStorageTRES"):
        read(form([row(1, 0, 5, 9, "cpu=8,node=1")]))
    with pytest.raises(InputError, match="PrivateData"):
        read(form([]))


def test_json_that_mixes_clusters_is_refused(read):
    with pytest.raises(InputError, match="mixes the clusters east, west"):
        read(as_json([row(1, 0, 5, 9), row(2, 0, 5, 9, "cpu=1")], ["west", "east"]))


def test_a_suspended_job_is_pointed_out(read, form):
    with pytest.warns(UserWarning, match="1 of the jobs .* suspended"):
        assert runs(read(form([row(1, 0, 5, 5000, elapsed=700)]))) == [(5, 700, 1)]


def test_a_json_record_is_held_to_its_limit(read, monkeypatch):
    monkeypatch.setattr(json_lists, "MAX_RECORD_CHARS", 2**20)

    def padded(chars):
        text = as_json([row(job, 0, 5, 9) for job in range(3)])
        return text.replace('"user"', f'"script": "{"x" * chars}", "user"')

    assert len(read(padded(2**20 - 1000))) == 3
    with pytest.raises(InputError, match="record 1 is over the limit"):
        read(padded(2**20))
    monkeypatch.setattr(json_lists, "MAX_RECORD_VALUES", 1000)
    with pytest.raises(InputError, match="or 1,000 values"):
        read('{"jobs": [[' + "0," * 200_000 + "0]]}")


@pytest.mark.parametrize("shift", range(6))
def test_brackets_and_quotes_in_a_script_are_not_nesting(read, shift):
    script = json.dumps(" " * shift + '"[{\\' * 60_000)
    text = as_json([row(1, 0, 5, 9)]).replace('"user"', f'"script": {script}, "user"')
    assert len(read(text)) == 1
    with pytest.raises(InputError, match="too long a key"):
        read(text.replace(f'"script": {script}', f"{script}: 1"))
