"""Services, time limits, policies, a site's cap and its feed, worked by hand."""

import json

import pandas as pd
import pytest

from tf_gym.scenario.loading import load_scenario
from tf_gym.scenario.policy import load_policy

ENGINES = ["exact", "averaged"]
IDLE_W = 8 * 65 + 8 * 100 + 250
HOUR = {"gpus": 2, "duration_s": 3600}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("scheduler", ["recorded", "hived"])
def test_a_service_keeps_its_hours_and_overruns_are_counted(
    replay_jobs, paper_site, engine, scheduler
):
    limits_s = {"serves": 4000, "overruns": 4000, "has room": 6000, "was killed": 3600}
    jobs = [
        HOUR | {"job_id": name, "tenant": name, "time_limit_s": limit_s, "start_s": 0}
        for name, limit_s in limits_s.items()
    ]
    for job, host in zip(jobs, "aabb", strict=True):
        job |= {"node_list": host, "service": job is jobs[0], "model": "gpt2"}
    table = replay_jobs(jobs, paper_site, [scheduler], caps=[200], guesses=False, engine=engine)
    row, per_job = table.loc["cap-200"], table.attrs["per_job"].iloc[4:]
    assert per_job.run_s.tolist() == pytest.approx([3600, 5400, 5400, 5400], rel=1e-3)
    assert per_job.timed_out.tolist() == [False, True, False, False]
    assert (row.service_throughput, row.slowdown_mean) == pytest.approx((2 / 3, 1.5), rel=1e-3)
    assert (row.timed_out, row.gpu_hours_added) == (1, pytest.approx(3, rel=1e-3))


def test_each_job_gets_the_limit_of_its_first_rule(replay_jobs, paper_site):
    labels = [("ann", "low", 1), ("ann", "high", 1), ("bo", "high", 4), ("bo", "high", 1)]
    jobs = [HOUR | {"tenant": tenant, "qos": qos, "gpus": n} for tenant, qos, n in labels]
    rules = [
        {"qos": "low", "limit_w": 50},
        {"tenant": "ann"},
        {"min_gpus": 2, "limit_w": 200},
        {"partition": "debug"},
        {"tenant": "ann", "qos": "high"},
    ]
    with pytest.warns(UserWarning, match="matches no job") as caught:
        table = replay_jobs(jobs, paper_site, policy={"rules": rules}, guesses=False)
    assert table.attrs["per_job"].slowdown[4:].tolist() == pytest.approx([2.5, 1, 1.5, 1], 1e-3)
    assert [str(warning.message).partition(": ")[2] for warning in caught] == [
        "no job has a partition.",
        "earlier rules take all that it would.",
    ]
    row = table.loc["policy"]
    assert (row.worst_tenant, row.worst_tenant_slowdown) == ("ann", pytest.approx(1.75, 1e-3))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("scheduler", ["recorded", "fifo"])
@pytest.mark.parametrize(
    ("cap_w", "pauses", "over_cap_s"),
    [
        (0.75 * (IDLE_W + 8 * 335), [0, 0, 0, 0], 0),
        (IDLE_W + 6.5 * 35, [1, 0, 0, 0], 0),
        (IDLE_W + 10, [1, 1, 0, 0], 7200),
    ],
)
def test_in_an_event_limits_fall_and_then_jobs_pause(
    replay_jobs, paper_site, tmp_path, engine, scheduler, cap_w, pauses, over_cap_s
):
    start = {"submit_s": "2025-07-01T12:00", "start_s": "2025-07-01T12:00", "duration_s": 14_400}
    jobs = [
        start | {"gpus": 2, "qos": qos, "service": qos == "serve", "node_list": host}
        for qos, host in zip(("low", "normal", "urgent", "serve"), "aabb", strict=True)
    ]
    event, power = tmp_path / "event.csv", tmp_path / "power.csv"
    event.write_text(f"time,cap_w\n2025-07-01 15:00,{cap_w}\n2025-07-01 17:00,\n")
    rules = [{"qos": ["low", "serve"], "pause": "first"}, {"qos": "urgent", "pause": "never"}]
    options = {"site_cap": event, "timezone": "Europe/Paris", "policy": {"rules": rules}}
    table = replay_jobs(
        jobs, paper_site, [scheduler], engine=engine, guesses=False, power_out=power, **options
    )
    per_job = table.attrs["per_job"].query("controller == 'site-cap'")
    assert per_job.pauses.tolist() == pauses
    assert per_job.run_s.iloc[-1] == pytest.approx(14_400)
    assert table.over_cap_s["site-cap"] == pytest.approx(over_cap_s)
    power_w = 1000 * pd.read_csv(power).query("controller == 'site-cap'").power_kw.to_numpy()
    assert power_w[:4] == pytest.approx(IDLE_W + 8 * 335, rel=1e-3)
    assert (power_w[4:12] <= cap_w + 1e-3).all() == (not over_cap_s)
    if pauses[0]:
        restart_s = load_scenario().scheduling.preemption_s
        assert per_job.run_s.iloc[0] == pytest.approx(14_400 + 7200 + restart_s, rel=1e-3)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"site_cap": 3.2}, "with no job at all the cluster draws 1,570 W"),
        ({"site_cap": "time_s,cap_w\n9000,3000\n"}, "sets no cap while the jobs run"),
        ({"site_cap": "time_s,cap_w\n2025-01-01,3000\n"}, "has dates, but the jobs have none"),
        ({"feed_kw": 1.5}, "below the 1.6 kW that this cluster draws when idle"),
        ({"feed_kw": 900_000}, "not watts"),
        ({"policy_out": "rules.toml"}, "too few"),
    ],
)
def test_a_question_without_an_answer_is_refused_before_any_work(
    replay_jobs, paper_site, tmp_path, options, words
):
    if isinstance(text := options.get("site_cap"), str):
        (tmp_path / "cap.csv").write_text(text)
        options = {"site_cap": tmp_path / "cap.csv"}
    with pytest.raises(ValueError, match=words):
        replay_jobs([HOUR], paper_site, on_progress=pytest.fail, **options)


@pytest.mark.parametrize("hosts", ["constant", "air"])
def test_the_nodes_that_fit_never_pass_the_feed_and_one_more_does(replay_jobs, paper_site, hosts):
    paper_site["power"]["hosts"], options = hosts, {"caps": [300], "guesses": False}
    table = replay_jobs([HOUR], paper_site, feed_kw=20, **options)
    if hosts == "constant":
        # Nodes of 2 and 1.6 kW, a switch for each two, and one above those.
        assert table.nodes_that_fit.tolist() == [9, 11]
        assert table.work_at_feed.tolist() == pytest.approx([1, 11 / 9 / (7 / 6)], rel=1e-3)
    for row, fitting in table.nodes_that_fit.items():
        for nodes in fitting, fitting + 1:
            paper_site["cluster"]["racks"] = [{"nodes": 2}] * (nodes // 2)
            paper_site["cluster"]["racks"] += [{"nodes": 1}] * (nodes % 2)
            full = replay_jobs([{"gpus": 4, "duration_s": 60}] * nodes, paper_site, **options)
            assert (full.peak_kw[row] > 20) == (nodes > fitting)


def test_options_that_can_have_no_effect_are_pointed_out(replay_jobs, paper_site):
    paper_site["workload"]["trace_load"] = 0.5
    with pytest.warns(UserWarning, match="no effect") as caught:
        replay_jobs([HOUR], paper_site, pue=1.2, currency="EUR")
    assert "--currency and --pue" in str(caught[0].message)
    assert "trace_load" in str(caught[1].message)


def test_workers_give_the_answers_of_one_process(replay_jobs, paper_site):
    asked = {"policy": {"rules": [{"limit_w": 300}]}, "site_cap": 1800, "price": 1}
    asked |= {"timezone": "Asia/Tokyo", "guesses": False}
    one, two = (replay_jobs([HOUR] * 2, paper_site, workers=count, **asked) for count in (1, 2))
    assert one.bill.tolist() == two.bill.tolist()


def mixed_jobs(changing=False):
    """A service, and two tenants. One hardly feels a limit, unless it changes halfway."""
    jobs = [{"gpus": 2, "duration_s": 80_000, "partition": "serve", "service": 1, "tenant": "chat"}]
    for index in range(24):
        heavy = index % 2 == 0
        model = "gpt2" if heavy or (index > 11 and changing) else "deepspeech2"
        job = {"tenant": "heavy" if heavy else "light", "model": model, "partition": "train"}
        jobs.append(HOUR | job | {"submit_s": 3000 * (index + 1)})
    return jobs


@pytest.fixture
def two_curves(paper_site):
    curve = paper_site["power"]["curves"]["a100"]["all"]
    paper_site["power"]["curves"]["a100"]["speech"] = curve | {"slope": 0.1}
    return paper_site


def test_the_search_gives_each_tenant_its_own_limit_and_quotes_the_second_half(
    replay_jobs, two_curves, tmp_path
):
    path, options = tmp_path / "found.toml", {"guesses": False, "engine": "averaged"}
    table = replay_jobs(mixed_jobs(), two_curves, policy_out=path, max_slowdown=1.1, **options)
    policy, found = load_policy(path), table.attrs["found_policy"]
    limits_w = [policy.rule_for(tenant, "train").limit_w for tenant in ("heavy", "light")]
    # 9.5% slower, which the search aims at, means 336 and 205 W.
    assert limits_w == [340, pytest.approx(210, abs=5)]
    assert policy.rule_for("chat", "serve").model_dump(exclude_none=True) == {
        "partition": ("serve",),
        "pause": "never",
    }
    with pytest.warns(UserWarning, match="Rule 1 .* matches no job"):
        later = replay_jobs(
            mixed_jobs(), two_curves, policy=path, start=found["tested_from_s"], **options
        ).loc["policy"]
    assert later.jobs == 25 - found["chosen_on_jobs"] == 13
    # The second half also has what is left of the service, and of the job that started before it.
    second = table.attrs["per_job"].query("controller == 'policy-out'")
    assert second.duration_s.tolist() == pytest.approx([44_000, 600, *[3600] * 13], rel=1e-2)
    saved_kwh = found["rows"][1]["meter_kwh_saved"]
    assert later.meter_kwh_saved < saved_kwh < 1.02 * later.meter_kwh_saved
    advice = table.attrs["advice"]
    assert advice["text"] == f"Apply the rules in {path}."
    assert advice["meter_kwh_saved_a_year"] == pytest.approx(
        saved_kwh * 365 * 86_400 / 44_000, rel=1e-3
    )
    assert json.loads(json.dumps(found)) == found


def test_the_search_and_the_advice_spare_what_the_sites_own_rules_spare(
    replay_jobs, two_curves, tmp_path
):
    own = {"rules": [{"tenant": "light", "limit_w": 400}, {"tenant": "heavy", "pause": "last"}]}
    jobs, options = mixed_jobs()[1:], {"policy": own, "guesses": False, "engine": "averaged"}
    replay_jobs(jobs, two_curves, policy_out=tmp_path / "found.toml", **options)
    found = load_policy(tmp_path / "found.toml")
    assert found.rule_for("light").limit_w == 400 > found.rule_for("heavy").limit_w
    table = replay_jobs(jobs, two_curves, caps=[380], **options)
    assert table.meter_kwh_saved["cap-380"] > 0
    assert table.attrs["advice"]["text"] == "Change nothing."


def test_the_meters_range_covers_other_seeds(replay_jobs, paper_site):
    # With these measured, the assumptions alone give a narrow range.
    paper_site["sources"] = {"power.curves.a100.all.slope": "measured: sweep.csv"}
    paper_site["workload"]["gpu_power_quantiles_w"] = [150, 400]
    jobs = [HOUR | {"submit_s": 1000 * index} for index in range(20)]
    options = {"caps": [300], "engine": "averaged"}
    row = replay_jobs(jobs, paper_site, **options).loc["cap-300"]
    others = [
        replay_jobs(jobs, paper_site, seed=seed, guesses=False, **options).meter_kwh_saved.iloc[1]
        for seed in range(1, 7)
    ]
    assert max(others) > 1.3 * min(others)
    assert sum(row.meter_kwh_saved_low < kwh < row.meter_kwh_saved_high for kwh in others) >= 5


def test_rules_that_fail_on_the_second_half_are_not_advised(replay_jobs, two_curves, tmp_path):
    options = {"policy_out": tmp_path / "found.toml", "guesses": False, "engine": "averaged"}
    advice = replay_jobs(mixed_jobs(changing=True), two_curves, **options).attrs["advice"]
    assert advice["text"] == "Change nothing."
    assert "past the 5.0% that --max-slowdown allows" in advice["step"]


def test_a_limit_in_force_is_the_baseline_and_bounds_every_plan(replay_jobs, paper_site, tmp_path):
    paper_site["power"]["limit_w"] = {"a100": 250}
    options = {"caps": [250, 300], "policy": {"rules": [{"limit_w": 350}]}, "guesses": False}
    job, plan = {"gpus": 2, "duration_s": 100}, tmp_path / "plan.csv"
    table = replay_jobs([job], paper_site, controllers=["tuned"], plan_out=plan, **options)
    assert table.makespan_s[:4].tolist() == pytest.approx([100] * 4, rel=1e-2)
    assert table.meter_kwh_saved[:4].tolist() == pytest.approx([0] * 4, abs=1e-9)
    assert pd.read_csv(plan).limit_w.max() == 250


def test_hosts_are_fitted_to_half_of_the_jobs_energy_and_tested_on_the_rest(cli, tmp_path):
    calm = "[disturbances]\ngpu_spread = 0\nstragglers.share = 0\n"

    def imported(*watts):
        site, log = tmp_path / f"{len(watts)}-{watts[0]}.toml", tmp_path / "jobs.txt"
        site.write_text(
            "[workload]\ngpu_power_quantiles_w = [300]\ncommunication_scale = 0.001\n" + calm
        )
        rows = [f"{n}|{1750000000 + n}|1000|gres/gpu=8|{8000 * w}\n" for n, w in enumerate(watts)]
        shared = "99|1750000000|1000|gres/gpu=1|9000000\n"
        log.write_text(
            "JobID|Submit|ElapsedRaw|AllocTRES|ConsumedEnergyRaw\n" + shared + "".join(rows)
        )
        return cli("import", "trace", log, "--into", site, "--json"), site

    result, site = imported(500, 500, 500, 400, 400, 400)
    fit = result.json["host_fit"]
    assert (fit["fitted_jobs"], fit["tested_jobs"]) == (3, 3)
    assert (fit["total_error"], fit["median_error"]) == pytest.approx((0.25, 0.25), abs=0.02)
    replayed = cli(
        "replay", "--scenario", site, "--schedulers=fifo", "--controllers=static", "--json"
    )
    row = replayed.json["rows"][0]
    assert row["job_energy_j"] == pytest.approx(500 * 49 * 1000, rel=0.02)
    (log := tmp_path / "unmetered.txt").write_text(
        "JobID|Submit|ElapsedRaw|AllocTRES|ConsumedEnergyRaw\n1|1750000000|1000|gres/gpu=8|0\n"
    )
    assert "the model is not tested" in cli("import", "trace", log, "--into", site).out
    assert "may count only GPUs" in imported(290, 290, 290, 290)[0].err
