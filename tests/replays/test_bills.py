"""The meter and the bill, against sums worked by hand."""

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tf_gym.importers.local_times import zone_named
from tf_gym.importers.tariffs import read_tariff

# Six idle GPUs of eight, hosts and one switch, and what a GPU adds at 400 and at 200 W.
IDLE_KW, FULL_KW, CAPPED_KW = (8 * 65 + 8 * 100 + 250) / 1000, 0.335, 0.135
CAPPED = {"caps": [200], "guesses": False}


@pytest.fixture
def billed(replay_jobs, paper_site, tmp_path):
    """Replays one job on one GPU. Returns the table, and each row's quarters of an hour."""

    def run(submit, hours, tariff, **options):
        (tmp_path / "tariff.csv").write_text(tariff)
        job = {"submit_s": submit, "gpus": 1, "duration_s": 3600 * hours}
        files = {"tariff": tmp_path / "tariff.csv", "power_out": tmp_path / "power.csv"}
        table = replay_jobs([job], paper_site, **CAPPED | files | options)
        return table, dict(list(pd.read_csv(tmp_path / "power.csv").groupby("controller")))

    return run


@pytest.mark.parametrize("engine", ["exact", "averaged"])
def test_a_bill_across_midnight_and_two_months(billed, engine):
    tariff = "time,price,carbon\n00:30,-0.1,100\n22:10,0.4,700\n"
    options = {"demand_charge": 10, "pue": 1.5, "engine": engine}
    table, power = billed("2025-01-31T22:40", 1, tariff, **options)
    # The capped job ends at 00:10, so both rows are billed from 22:30 to 00:15.
    assert power["static"].time.iloc[[0, -1]].tolist() == [
        "2025-01-31T22:30:00+00:00",
        "2025-02-01T00:00:00+00:00",
    ]
    assert (power["static"].power_kw - IDLE_KW).tolist() == pytest.approx(
        [FULL_KW * share for share in (1 / 3, 1, 1, 1, 2 / 3, 0, 0)], abs=1e-6
    )
    energy = [0.4 * (1.75 * IDLE_KW + kwh) for kwh in (FULL_KW, 1.5 * CAPPED_KW)]
    demand = [10 * (2 * IDLE_KW + kw) for kw in (FULL_KW, CAPPED_KW * (1 + 2 / 3))]
    bills = [1.5 * (one + other) for one, other in zip(energy, demand, strict=True)]
    assert table.bill.tolist() == pytest.approx(bills, rel=1e-5)
    assert table.money_saved["cap-200"] == pytest.approx(bills[0] - bills[1], rel=1e-4)
    assert table.carbon_saved_kg["cap-200"] == pytest.approx(1.5 * 0.7 * 0.1325, rel=1e-4)


def test_a_price_that_changes_within_a_quarter_or_goes_negative(billed):
    table, power = billed("2025-01-01T00:00", 1, "time,price\n00:20,-0.3\n22:00,0.6\n")
    assert power["static"].price.tolist() == pytest.approx([0.6, 0, -0.3, -0.3, -0.3, -0.3])
    assert table.money_saved["cap-200"] == pytest.approx(0.25 * 0.6 * CAPPED_KW, rel=1e-4)


def test_times_of_day_follow_the_sites_clock_when_it_changes(billed):
    tariff = "time,price\n00:00,1\n01:00,2\n02:00,3\n"
    _, power = billed("2022-11-06T05:00Z", 4, tariff, timezone="America/Chicago")
    assert power["static"].price.tolist()[:16] == pytest.approx([1] * 4 + [2] * 8 + [3] * 4)


@pytest.mark.parametrize("day", ["2022-03-12", "2022-11-05", "2022-12-23"])
def test_ercots_year(billed, data_dir, day):
    path = data_dir / "grid" / "ercot" / "US-TEX-ERCO_electricity_prices_2022.csv"
    table, power = billed(f"{day}T00:00Z", 48, path.read_text(), engine="averaged")
    prices = pd.read_csv(path)
    by_hour = prices.set_index(pd.to_datetime(prices.Datetime, utc=True))["Price (USD/MWh)"] / 1000
    kwh = {name: quarters.power_kw.sum() / 4 for name, quarters in power.items()}
    for name, quarters in power.items():
        price = by_hour[pd.to_datetime(quarters.time).dt.floor("h")].to_numpy()
        assert table.bill[name] == pytest.approx(price @ quarters.power_kw / 4)
        assert table.meter_kwh_saved[name] == pytest.approx(kwh["static"] - kwh[name])


JOBS = st.lists(
    st.fixed_dictionaries(
        {
            "submit_s": st.integers(0, 5000),
            "gpus": st.integers(1, 8),
            "duration_s": st.integers(10, 5000),
            "service": st.booleans(),
        }
    ),
    min_size=1,
    max_size=4,
)


@pytest.mark.filterwarnings("ignore:The jobs have no dates", "ignore:.*later than recorded")
@settings(max_examples=10)
@given(jobs=JOBS, hosts=st.sampled_from(["constant", "air"]))
def test_idle_nodes_change_no_saving_and_a_flat_tariff_is_a_price(
    replay_jobs, paper_site, tmp_path, jobs, hosts
):
    (tmp_path / "flat.csv").write_text("time,price\n03:07,0.2\n15:00,0.2\n")
    jobs = [job | {"start_s": job["submit_s"], "node_list": "a,b"} for job in jobs]
    options = CAPPED | {"demand_charge": 3, "engine": "averaged"}
    site = paper_site | {"power": paper_site["power"] | {"hosts": hosts}}
    small = replay_jobs(jobs, site, ["recorded"], price=0.2, **options)
    flat = replay_jobs(jobs, site, ["recorded"], tariff=tmp_path / "flat.csv", **options)
    site["cluster"] = site["cluster"] | {"racks": [*site["cluster"]["racks"], {"nodes": 30}]}
    large = replay_jobs(jobs, site, ["recorded"], price=0.2, **options)
    assert flat.bill.tolist() == pytest.approx(small.bill.tolist())
    for key in "kwh_saved", "meter_kwh_saved", "money_saved":
        assert large[key].tolist() == pytest.approx(small[key].tolist(), abs=1e-6)


def test_a_nominal_replay_has_a_meter_too(billed):
    table, _ = billed("2025-01-01T00:00", 1, "time,price\n00:00,2\n", caps=[], nominal=True)
    assert table.bill["static"] == pytest.approx(2 * (IDLE_KW + FULL_KW))


def hourly(*hours):
    return "time,price\n" + "".join(f"2025-01-01T{hour:02}:00,0.1\n" for hour in hours)


@pytest.mark.parametrize(
    ("tariff", "words"),
    [
        (hourly(0, 1, 2, 5, 6, 7), "gap: .* from 2025-01-01T03:00:00.* to 2025-01-01T05:00"),
        (hourly(3, 4, 5, 6), "no price before 2025-01-01T03:00"),
        (hourly(0, 1, 2), "no price after 2025-01-01T03:00"),
        (hourly(*range(22)).replace("2025-01-01T", ""), "gap: .* from 22:00 to 00:00"),
        ("time,price\n00:00,0.1\n08:00,\n", "line 3: price '' is missing"),
        ("time,price\n08:00,0.1\n08:00,0.2\n", "comes twice"),
        ("time,price\n0.5,0.1\n", "is not a time of day"),
        ("time,price\n00:00,1e300\n", "is not the price of a kWh"),
        ("time,cost\n00:00,1\n", "no column for price"),
    ],
)
def test_a_tariffs_faults_are_named(billed, tariff, words):
    with pytest.raises(ValueError, match=words):
        billed("2025-01-01T01:00", 4, tariff)


@pytest.mark.parametrize(
    "text",
    [
        "Tariff 2025\n\nTime;Price (€/kWh)\n7:00;0,25 €\n22:30:00;-0,05 €\n",
        "time,price\n10:30 PM,-$0.05\n7:00 AM,$0.25\n",
        "Time,Price (ct/kWh)\n07:00,25\n22:30,-5\n",
        "hour,price_usd_mwh\n7,250\n22:30,-50\n",
    ],
)
def test_a_tariff_reads_as_spreadsheets_save_it(tmp_path, text):
    (tmp_path / "tariff.csv").write_text(text, encoding="utf-8")
    schedule = read_tariff(tmp_path / "tariff.csv", zone_named(None))
    assert schedule.times_s.tolist() == [7 * 3600, 22.5 * 3600]
    assert schedule.price.tolist() == pytest.approx([0.25, -0.05])


def test_an_hour_that_comes_twice_needs_the_sites_zone(tmp_path):
    rows = [f"2022-11-06,{hour}:00,{price}\n" for price, hour in enumerate((0, 1, 1, 2))]
    (tmp_path / "tariff.csv").write_text("date,time,price\n" + "".join(rows))
    schedule = read_tariff(tmp_path / "tariff.csv", zone_named("America/Chicago"))
    assert (schedule.times_s - schedule.times_s[0]).tolist() == [0, 3600, 7200, 10_800]
    with pytest.raises(ValueError, match="give --timezone"):
        read_tariff(tmp_path / "tariff.csv", zone_named(None))
