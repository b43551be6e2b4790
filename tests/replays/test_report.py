"""What the report advises, and that its first screen agrees with its tables."""

import re
from html.parser import HTMLParser

import pytest

HOUR = {"gpus": 2, "duration_s": 3600}


class Page(HTMLParser):
    """Its text, and each table's lines by its id."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts, self.tables, self._lines = set(), [], [], {}, []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "srcset", "href")]
        if tag == "table":
            self._lines = self.tables[dict(attrs)["id"]] = []
        if tag == "tbody":
            self._lines.append([])

    def handle_data(self, data):
        if data.strip() and self.lasttag not in ("style", "title"):
            self.texts.append(data)
            if self.lasttag == "td":
                self._lines[-1].append(data)


@pytest.fixture
def report(replay_jobs, paper_site, tmp_path):
    def run(jobs=(HOUR,), *args, **options):
        replay_jobs(jobs, paper_site, *args, report=tmp_path / "report.html", **options)
        return Page(tmp_path / "report.html")

    return run


def test_the_first_screen_says_what_to_do_in_the_tables_own_figures(report, paper_site):
    name = "<iframe src=x>{{ 7*7 }}"
    paper_site["sources"] = {"power.curves.a100.all.slope": "measured: <video>.csv"}
    options = {"price": 2, "carbon": 400, "pue": 1.5, "currency": "EUR", "max_slowdown": 1.6}
    page = report([HOUR | {"tenant": name}], {"<object>": "fifo"}, caps=[200, 400, 50], **options)
    assert page.texts[0] == "Limit every GPU to 200 W."
    # Each hour saves 0.265 kWh and adds one GPU-hour.
    advised, same, lowest = page.tables["options"]
    assert [advised[at] for at in (1, 3, 4, 5, 6)] == [
        *("2,320", "6,960", "8,760", "+50.0%"),
        f"{name}, +50.0%",
    ]
    for words in (
        "nvidia-smi -pl 200",
        f"Saved at the meter {advised[1]} kWh a year",
        f"the saving is {advised[2]} kWh",
        f"Off the bill {advised[3]} EUR",
        f"Capacity that it costs {advised[4]} GPU-hours a year, 12.5% of all",
        f"Jobs run 50.0% longer. The tenant “{name}” pays most: its work takes 50.0% longer.",
        "Carbon saved 1,390 kg",
        "worth less to you than 0.795 EUR each",
        "fitted for a100 measured: <video>.csv",
    ):
        assert words in page.text
    assert same[-1] == "It would save nothing."
    assert lowest[0] == "Every GPU at 100 W, for the 50 W asked"
    assert "past the 60.0% that --max-slowdown allows" in lowest[-1]
    assert not any("." in line[0] for line in page.tables["sources"])
    assert not page.tags & {"script", "iframe", "video", "object", "link"}
    assert {link[:5] for link in page.links} == {"data:"}


def test_what_cannot_be_applied_is_never_advised(report):
    page = report([{"gpus": 2, "duration_s": 100}], ["fifo"], ["tuned"], guesses=False)
    assert page.texts[0] == "Change nothing."
    assert all("no setting that a site can apply" in line[-1] for line in page.tables["options"])


def test_a_cap_that_costs_energy_is_not_advised_at_any_slowdown(report, paper_site):
    paper_site["power"]["curves"]["a100"]["all"] = paper_site["power"]["curves"]["a100"]["all"] | {
        "slope": 3
    }
    page = report(caps=[200], guesses=False, max_slowdown=10)
    assert page.texts[0] == "Change nothing."
    assert page.tables["options"][0][-1] == "It would use 3,590 kWh more in a year."


def test_a_small_tenant_that_pays_most_is_named(report):
    jobs = [
        {"gpus": 1, "duration_s": 100 + n, "tenant": f"t{n}", "submit_s": 300 * n}
        for n in range(30)
    ]
    page = report(jobs, policy={"rules": [{"tenant": "t3", "limit_w": 200}]}, guesses=False)
    assert "“t3” pays most: its work takes 50.0% longer." in page.text
    assert [line[0] for line in page.tables["tenants"][-2:]] == ["t3", "(17 more)"]


def test_the_feed_the_event_the_bill_and_two_schedulers_each_get_a_table(report):
    job = HOUR | {"start_s": 0, "node_list": "a"}
    questions = {"feed_kw": 20, "site_cap": 2000, "demand_charge": 10, "price": 1}
    page = report([job], ["hived", "recorded"], caps=[380], guesses=False, **questions)
    assert [line[0] for line in page.tables["schedulers"]] == [
        "recorded (what really ran)",
        "hived",
    ]
    assert page.tables["feed"][0][:2] == ["No change", "9"]
    assert page.tables["bills"][0][:2] == ["No change", "2.2"]
    for words in ("The cap is held", "slowdown under recorded", "slowdown under hived"):
        assert words in page.text


def test_a_flat_limit_that_slows_services_is_not_advised_and_an_event_says_what_they_lose(
    report, tmp_path
):
    service = {"gpus": 8, "duration_s": 36_000, "service": 1, "qos": "serve", "model": "gpt2"}
    # At this cap each GPU has 200 W, and so two thirds of its pace.
    (tmp_path / "event.csv").write_text("time_s,cap_w\n3600,2650\n10800,\n")
    page = report([service], caps=[390], site_cap=tmp_path / "event.csv", guesses=False)
    assert page.texts[0] == "Change nothing."
    assert "A policy can spare them" in page.tables["options"][0][-1]
    assert re.search(r"about 2 hours, in which the draw falls by 37\.\d%", page.text)
    assert re.search(r"Services lose about 33\.\d% of their throughput meanwhile", page.text)


def test_an_event_is_told_against_the_policy_and_slows_the_jobs_that_it_spares(report, tmp_path):
    jobs = [
        {"job_id": name, "tenant": name, "gpus": 4, "duration_s": 7200, "time_limit_s": 7500}
        for name in ("spared", "slowed")
    ]
    rules = [{"tenant": "spared", "pause": "never"}, {"limit_w": 200}]
    # For an hour all have 200 W. One has that anyway, and the other loses 20 minutes.
    (tmp_path / "event.csv").write_text("time_s,cap_w\n0,2651\n3600,\n")
    page = report(jobs, policy={"rules": rules}, site_cap=tmp_path / "event.csv", guesses=False)
    assert re.search(
        "limits down to 200 W on every job’s GPUs, and no pause. Against the rules in policy.toml "
        r"alone, that costs 1.33 GPU-hours; the job hit hardest, “spared”, runs 16\.\d%",
        page.text,
    )
    payers = {line[0]: (line[-2][:3], line[-1]) for line in page.tables["event-tenants"]}
    assert payers == {"slowed": ("0.0", "0"), "spared": ("+16", "1")}


def test_the_first_screen_gives_the_jobs_killed_the_feeds_cost_and_a_safe_prolog(report):
    jobs = [HOUR | {"time_limit_s": limit_s} for limit_s in (4230, 6000)]
    policy = {"rules": [{"limit_w": 200}]}
    page = report(jobs, policy=policy, feed_kw=40, max_slowdown=2, guesses=False)
    for words in (
        " /opt/tf-gym/bin/tf-gym prolog --policy /etc/tf-gym/policy.toml || true ",
        "1 of the 2 jobs in 60 min would newly pass a time limit, by up to 19.5 min",
        "raise OverTimeLimit in slurm.conf by 20.",
        "more work from it. Jobs’ run time would change by +50.0%.",
    ):
        assert words in page.text.partition("When a limit pays")[0]


def test_what_a_site_has_measured_is_varied_less_and_not_asked_for(report, paper_site):
    paper_site["sources"] = {"power.curves.a100.all.slope": "measured: sweep.csv"}
    page = report(caps=[200])
    line = next(line for line in page.tables["assumptions"] if "power curve" in line[0])
    # 1.4 or 1.6 hours at 135 W above idle, against one at 335 W, on two GPUs.
    assert line[1:3] == ["2,560 at × 0.8", "2,080 at × 1.2"]
    assert "calibrate power" not in page.text


@pytest.mark.parametrize("submit_s", [0, 1e6])
def test_a_long_job_outside_the_others_period_does_not_dilute_the_year(
    replay_jobs, paper_site, submit_s
):
    def a_year(*others):
        jobs = [{"gpus": 2, "duration_s": 120, "submit_s": 1e6 + 120 * n} for n in range(120)]
        table = replay_jobs([*others, *jobs], paper_site, caps=[380], guesses=False)
        return table.attrs["advice"]["meter_kwh_saved_a_year"]

    long_job = {"gpus": 2, "duration_s": 1e6 + 4 * 3600, "submit_s": submit_s}
    assert a_year(long_job) == pytest.approx(2 * a_year(), 1e-2)


def test_an_interrupted_replay_reports_the_rows_that_finished(report, tmp_path):
    class Stopped:
        def __init__(self, env):
            pass

        def predict(self, *_, **__):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        report(controllers={"x": Stopped}, caps=[380])
    for words in ("Limit every GPU to 380 W", "was interrupted", "No range was worked out"):
        assert words in Page(tmp_path / "report.html").text
