import csv
import dataclasses
import gzip
import json

import numpy as np
import pytest

from tf_gym.importers.job_tables import write_trace
from tf_gym.importers.trace import detect_and_read, read_trace
from tf_gym.support.errors import InputError

OURS = "job_id,submit_s,gpus,duration_s"
JAN_1 = 1735689600
SACCT = """\
JobID|Account|Submit|Start|End|Elapsed|AllocTRES|NodeList|State|JobName
7_1|bio|2025-01-01T00:01:00|2025-01-01T00:02:00|2025-01-02T02:05:04|1-02:03:04|\
cpu=8,gres/gpu:a100=16,gres/gpu=16,gres/gpumem=80G|n[01-02]|COMPLETED|a
7_1.batch|bio|2025-01-01T00:02:00|2025-01-01T00:02:00|2025-01-02T02:05:04|1-02:03:04|\
gres/gpu=8|n01|COMPLETED|batch
7_[2-9]|bio|2025-01-01T00:01:00|Unknown|Unknown|00:00:00||None assigned|PENDING|a
5|nlp|2025-01-01T00:00:00|2025-01-01T00:00:10|2025-01-01T00:01:50|01:40|\
gres/gpu:v100=1,gres/gpu:a100=2|n03|CANCELLED by 1|b
8|nlp|2025-01-01T00:03:00|2025-01-01T00:03:00|Unknown|00:10:00|gres/gpu=1|n03|RUNNING|c
9|nlp|2025-01-01T00:03:00|2025-01-01T00:03:00|2025-01-01T00:04:00|00:01:00|cpu=4|n04|FAILED|d
10|nlp|2025-01-01T00:03:00|None|2025-01-01T00:04:00|00:00:00||None assigned|CANCELLED|e
"""
HEADER, *ROWS = SACCT.splitlines(keepends=True)
SACCT_JOBS = [("5", 0, 3, 100), ("7_1", 60, 16, 93_784), ("8", 180, 1, 600)]
SACCT_SKIPS = {"step of a job": 1, "never started": 2, "no GPUs": 1}
SONAR = (
    "JobID,JobIDRaw,User,Account,State,Start,End,AveCPU,AveDiskRead,AveDiskWrite,AveRSS,AveVMSize,"
    "ElapsedRaw,ExitCode,Layout,MaxRSS,MaxVMSize,MinCPU,ReqCPUS,ReqMem,ReqNodes,Reservation,Submit,"
    "Suspended,SystemCPU,TimelimitRaw,UserCPU,NodeList,Partition,AllocTRES,Priority,JobName"
)


@pytest.fixture
def read(tmp_path):
    def read(content, columns=None):
        path = tmp_path / "jobs"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return detect_and_read(path, columns)

    return read


def jobs(trace):
    return list(zip(trace.job_id, trace.submit_s, trace.gpus, trace.duration_s, strict=True))


def fixed_width(tres_width=56):
    widths = [12, 8, 19, 19, 19, 10, tres_width, 15, 10, 8]
    rows = [line.split("|") for line in SACCT.splitlines()]
    rows.insert(1, ["-" * width for width in widths])
    cut = [zip(row, widths, strict=True) for row in rows]
    lines = [[c.rjust(w) if len(c) <= w else c[: w - 1] + "+" for c, w in row] for row in cut]
    return "".join(" ".join(line) + " \n" for line in lines)


FORMS = {
    "-P": SACCT,
    "-p": SACCT.replace("\n", "|\n"),
    "semicolons": SACCT.replace("|", ";"),
    "long delimiter": SACCT.replace("|", "^|^"),
    "fixed width": fixed_width(),
    "upper case under a title": "Jobs of January\n\n" + SACCT.upper(),
    "gzip": gzip.compress(SACCT.encode()),
    "delimiter in a name": SACCT.replace("|b\n", "|b|c\n"),
    "bad UTF-8 in a name": SACCT.encode().replace(b"|b\n", b"|\xff\x81\n"),
    "line break in a field": SACCT.replace("CANCELLED by", "CANCELLED\nby"),
}


@pytest.mark.parametrize("form", FORMS)
def test_sacct(read, form):
    name, trace = read(FORMS[form])
    assert name == "sacct"
    assert jobs(trace) == SACCT_JOBS
    assert list(trace.start_s) == [10, 120, 180]
    assert [hosts.lower() for hosts in trace.node_list] == ["n03", "n[01-02]", "n03"]
    assert [tenant.lower() for tenant in trace.tenant] == ["nlp", "bio", "nlp"]
    assert (trace.origin_epoch_s, trace.skipped) == (JAN_1, SACCT_SKIPS)


@pytest.mark.parametrize("form", ["-P", "-p", "semicolons", "long delimiter", "fixed width"])
def test_columns_name_the_fields_of_a_file_without_a_header(read, form):
    body = FORMS[form].split("\n", 2 if form == "fixed width" else 1)[-1]
    with pytest.raises(InputError, match="--columns"):
        read(body)
    _, trace = read(body, HEADER.strip().split("|"))
    assert jobs(trace) == SACCT_JOBS
    assert trace.skipped == SACCT_SKIPS


@pytest.mark.parametrize("form", ["-P", "-p", "long delimiter", "fixed width"])
def test_columns_replace_a_header_wherever_it_recurs(read, form):
    text = FORMS[form].replace("Submit", "Queued").replace("AllocTRES", "Resources")
    _, trace = read("Two dumps\n" + text + text, HEADER.strip().split("|"))
    assert jobs(trace) == SACCT_JOBS
    assert "wrong number of fields" not in trace.skipped


@pytest.mark.parametrize(
    "header", ["", "task,queued,cards,secs\n", "0,1,2,3\n", "2025-06-01,,,\nw,x,y,z\n", OURS + "\n"]
)
def test_columns_lose_no_row_and_read_no_header(read, header):
    _, trace = read(header + "a,0,20,2\nb,7,30,4\n", ["job_id", "submit_s", "duration_s", "gpus"])
    assert (jobs(trace), trace.skipped) == ([("a", 0, 2, 20), ("b", 7, 4, 30)], {})


def test_alibabas_pods_run_from_scheduling_to_deletion(read):
    with pytest.warns(UserWarning, match="1 of the jobs .* part of a GPU"):
        name, trace = read(
            "name,num_gpu,gpu_milli,pod_phase,creation_time,deletion_time,scheduled_time\n"
            "x,8,1000,Running,10,500,40\ny,1,250,Failed,20,90,20\nz,1,500,Pending,30,35,\n"
        )
    assert (name, jobs(trace)) == ("Alibaba CSV", [("x", 0, 8, 460), ("y", 10, 1, 70)])


def test_a_repeated_row_is_dropped_only_where_ids_name_one_job(read):
    header, first, _ = PUBLIC["Helios CSV"].splitlines(keepends=True)
    assert read(header + first * 2)[1].skipped == {"repeated row": 1}
    with pytest.warns(UserWarning, match="1 rows .* repeat another's job_id"):
        assert len(read(OURS + "\ntrain,0,1,5" * 2)[1]) == 2


def test_overlapping_dumps_count_a_job_once_and_a_requeued_job_twice(read):
    again = ROWS[3].replace("00:00:10", "00:05:00")
    _, trace = read(SACCT + HEADER + ROWS[3] + again + "11|nlp|2025-01")
    assert list(trace.start_s) == [10, 300, 120, 180]
    assert trace.skipped == SACCT_SKIPS | {"repeated row": 1, "wrong number of fields": 1}


def test_old_slurm_gives_gres_for_each_node(read):
    _, trace = read("JobID|Submit|ElapsedRaw|NNodes|ReqGRES\n1|2025-01-01T00:00:00|9|2|gpu:k80:4\n")
    assert jobs(trace) == [("1", 0, 8, 9)]


@pytest.mark.parametrize("wrap", [lambda n: n, lambda n: {"set": True, "number": n}])
def test_sacct_json(read, wrap):
    def job(number, start, end, state):
        gres = [{"type": "gres", "name": n, "count": 4} for n in ("gpu", "gpu:h100", "gpumem")]
        time = {"submission": JAN_1, "start": start, "end": end, "elapsed": 50}
        return {
            "job_id": number,
            "array": {"job_id": 3, "task_id": wrap(number)},
            "nodes": "n1",
            "state": {"current": state},
            "time": {key: wrap(value) for key, value in time.items()},
            "tres": {"allocated": gres},
            "script": "x" * 200_000,
        }

    listed = [job(1, 0, 0, ["PENDING"]), job(2, JAN_1, 0, "RUNNING")]
    listed.append(job(4, JAN_1 + 5, JAN_1 + 55, ["COMPLETED"]))
    name, trace = read(json.dumps({"meta": {}, "jobs": listed}, indent=2))
    assert (name, jobs(trace)) == ("sacct JSON", [("3_2", 0, 4, 50), ("3_4", 0, 4, 50)])
    assert (list(trace.start_s), trace.skipped) == ([0, 5], {"never started": 1})


def test_philly_json_adds_up_attempts(read):
    def attempt(start, end):
        detail = [{"ip": f"m{n}", "gpus": ["gpu0", "gpu1"]} for n in (1, 2)]
        return {"start_time": start, "end_time": end, "detail": detail}

    at = "2017-10-07 01:{}:00".format
    attempts = [
        [attempt(at(10), at(12)), attempt(None, None), attempt(at(20), at(21))],
        [],
        [attempt(at(10), "None")],
    ]
    listed = [
        {"jobid": job, "submitted_time": at("00"), "attempts": tries}
        for job, tries in zip("jkl", attempts, strict=True)
    ]
    name, trace = read(json.dumps(listed))
    assert (name, jobs(trace)) == ("Philly JSON", [("j", 0, 4, 180), ("l", 0, 4, 660)])
    assert (trace.node_list[0], trace.skipped) == ("m1,m2", {"never started": 1})


PUBLIC = {
    "Helios CSV": "job_id,user,vc,gpu_num,state,submit_time,start_time,end_time,duration\n"
    "1,u,t,4,COMPLETED,2025-01-01 00:00:00,2025-01-01 00:00:05,2025-01-01 00:01:05,60\n"
    "2,u,t,0,COMPLETED,2025-01-01 00:00:00,2025-01-01 00:00:05,2025-01-01 00:01:05,60\n",
    "Acme CSV": "job_id,user,gpu_num,type,submit_time,start_time,end_time,duration,gpu_time\n"
    "1,t,4,Eval,2025-01-01 08:00:00+08:00,"
    "2025-01-01 08:00:05+08:00,2025-01-01 08:01:05+08:00,60,240\n"
    "2,t,8,Eval,2025-01-01 08:00:00+08:00,,2025-01-01 08:01:05+08:00,65,0\n",
    "Supercloud CSV": "id_job,id_user,state,nodelist,time_submit,time_start,time_end,tres_alloc\n"
    f"1,t,3,\"['a', 'b']\",{JAN_1},{JAN_1 + 5},{JAN_1 + 65},\"1=20,2=170000,4=2,1002=4\"\n"
    f"2,t,4,[],{JAN_1},0,{JAN_1},\n",
    "Philly CSV": "timestamp,duration,num_gpus,gpu_time,cluster\n"
    "2025-01-01 00:00:00,60.0,4,240.0,t\n2025-01-01 00:00:00,0.0,4,0.0,t\n",
    "Tiresias CSV": f"job_id,num_gpu,submit_time,duration,user\n1,4,{JAN_1},60,t\n2,4,,60,t\n",
    "trace CSV": f"job_id,submit_s,gpus,duration_s,tenant\n1,{JAN_1},4,0:01:00,t\n2,{JAN_1},4\n",
}


@pytest.mark.parametrize("expected", PUBLIC)
def test_public_formats(read, expected):
    name, trace = read(PUBLIC[expected])
    assert (name, jobs(trace), trace.tenant[0]) == (expected, [("1", 0, 4, 60)], "t")
    assert (trace.origin_epoch_s, sum(trace.skipped.values())) == (JAN_1, 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (OURS, "no GPU job"),
        (OURS + "\na,0,0,5", r"1 \(no GPUs\)"),
        (OURS + "\na,0,1.5,5", "line 2: gpus '1.5' is not a whole number"),
        (OURS + "\na,0,1,1:30", "not a duration"),
        (OURS + "\na,1735689600000,1,5", "too large for seconds"),
        (OURS + ",format_version\na,0,1,5,3", "Upgrade"),
        ("job_id,submit_s,gpus,duration (min)\na,0,1,5", "no column for duration_s"),
        ("timestamp,num_gpus,duration\n43017.29,1,5", "spreadsheet's date"),
        ("JobID|Submit|Elapsed\n", "no AllocTRES field. Run: .*sacct --allusers"),
        ("Submit|Elapsed|AllocTRES\n43017.29|9|gres/gpu=1", "neither a date nor a Unix time"),
        (f"Submit|ElapsedRaw|AllocTRES\n{JAN_1}|2.500|gres/gpu=1", "may separate thousands"),
        (fixed_width(tres_width=10), "cut short by sacct"),
        (SACCT.replace("|", ","), "commas both between"),
        (SACCT.replace("Account", "Cluster"), "mixes the clusters bio, nlp"),
        ('{"jobs": [{"job_id": 1}]}', "record 1 has no 'time'"),
        ('{"jobs": [{"job_id": 1', "cut off"),
        ('{"jobs": [' + "9" * 5000 + "]}", "too long a key or number"),
        ('{"jobs": [1e' + "9" * 30 + "]}", "is not JSON"),
        ('{"jobs": [{"\\udc00": "\\udc00"}]}', "JSON"),
        ('{"nodes": []}', 'without a list of "jobs"'),
        ("[" * 200_000, "nested too deeply"),
    ],
    ids=lambda value: value[-25:],
)
def test_refusals_name_their_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_ids_that_pandas_saved_as_floats_lose_their_point(read):
    assert list(read(OURS + "\n10.0,0,1,5\n20.0,1,2,5\n")[1].job_id) == ["10", "20"]
    assert list(read(OURS + "\n1.0,0,1,5\n1.05,1,2,5\n")[1].job_id) == ["1.0", "1.05"]


def test_a_spreadsheets_total_is_not_a_job(read):
    _, trace = read(OURS + "\na,0,1,5\nb,1,2,5\nTotal,1,3,10\n")
    assert (len(trace), trace.skipped) == (2, {"row of totals": 1})


def test_our_csv_keeps_every_field_and_guards_text(read, tmp_path):
    trace = dataclasses.replace(
        read(SACCT.replace(ROWS[4], ""))[1],
        job_id=np.array(["=1+1", "'=x"], object),
        model=np.array(['a,"b"\nc', ""], object),
        tenant=np.array(["@é", "'quoted'"], object),
        submit_s=np.array([0, 0.1 + 0.2]),
        mean_power_w=np.array([np.nan, 212.345]),
        busy_power_w=np.array([88.5, np.nan]),
        active_share=np.array([1 / 3, 1]),
        idle_gpus=np.array([0, 2]),
    )
    path = tmp_path / "out.csv"
    write_trace(path, trace)
    np.testing.assert_equal(dataclasses.asdict(read_trace(path)), dataclasses.asdict(trace))
    with path.open(newline="", encoding="utf-8") as file:
        assert not any(cell.startswith(("=", "@")) for row in csv.reader(file) for cell in row)


@pytest.mark.parametrize(
    ("name", "count", "gpu_s", "rows"),
    [
        ("traces/philly.csv", 82_247, 3_521_082_502, 82_247),
        ("traces/tiresias/60_job.csv", 60, 26_624, 60),
        ("sacct/sonar/sacct_output.txt", 65, 3_360_033, 301),
        (
            "sacct/sarc/fromage_1714003200.json",
            9,
            2 * 41_919 + 7594 + 5574 + 4038 + 2963 + 9542 + 7_850_778 + 2_600_826 + 13_569,
            13,
        ),
        ("sacct/gcm/sample-sacct-one-multiline.txt", 2, 1024 * 79_396 + 256 * 87_356, 4),
        ("sacct/gcm/sample-sacct-output-invalid-utf8.txt", 2, 8004, 11),
    ],
)
def test_real_logs_account_for_every_row(data_dir, name, count, gpu_s, rows):
    trace = read_trace(data_dir / name, SONAR.split(",") if "sonar" in name else None)
    assert (len(trace), (trace.gpus * trace.duration_s).sum()) == (count, gpu_s)
    assert len(trace) + sum(trace.skipped.values()) == rows


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("gcm/sample-sacct-output.txt", "68 .step of a job"),
        ("gcm/sample-sacct-running-output.txt", "10 .step of a job"),
        ("gcm/sample-sacct-output-with-invalid-lines.txt", "1 .wrong number of fields"),
        ("slurm2sql/test-data1.csv", "2 .no GPUs"),
        ("slurm2sql/test-data2.csv", "2 .no GPUs"),
    ],
)
def test_real_logs_without_a_finished_gpu_job_say_so(data_dir, name, cause):
    with pytest.raises(InputError, match=cause):
        read_trace(data_dir / "sacct" / name)
