import numpy as np
import pytest

from tf_gym.importers.telemetry import catalogue_name, power_quantiles_w, read_telemetry
from tf_gym.support.errors import InputError

HEADER = "timestamp, index, name, power.limit [W], utilization.gpu [%], power.draw [W]\n"
ROWS = """\
2025/01/31 10:00:00.001, 0, NVIDIA A100-SXM4-80GB, 400.00 W, 90 %, 300.50 W
2025/01/31 10:00:00.004, 1, NVIDIA A100-SXM4-80GB, 400.00 W, 0 %, 60.25 W
2025/01/31 10:00:10.001, 0, NVIDIA A100-SXM4-80GB, 400.00 W, 40 %, 180.25 W
2025/01/31 10:00:10.004, 1, NVIDIA A100-SXM4-80GB, 400.00 W, [N/A], [N/A]
"""
BARE = ROWS.replace(" W", "").replace(" %", "")
DMON = """\
#Entity   GPUTL   POWER
ID                W
GPU 0     90      300.500
GPU-I 3   N/A     300.500
GPU 1     0       60.250
#Entity   GPUTL   POWER
ID                W
GPU 0     40      180.250
GPU 1     N/A     N/A
"""


def scrape(*readings):
    labels = '{{gpu="{0}",UUID="GPU-{0}",modelName="NVIDIA A100-SXM4-80GB",pod="a,b}}"}}'.format
    return "# TYPE DCGM_FI_DEV_POWER_USAGE gauge\n" + "".join(
        f"DCGM_FI_DEV_{metric}{labels(gpu)} {reading[at]}\n"
        for at, metric in enumerate(["POWER_USAGE", "GPU_UTIL"])
        for gpu, reading in enumerate(readings)
    )


@pytest.fixture
def read(tmp_path):
    def read(*texts, columns=None):
        paths = [tmp_path / f"node{index}" for index in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text.encode())
        return read_telemetry(paths, columns)

    return read


LOGS = {
    "header and units": HEADER + ROWS,
    "no units": HEADER + BARE,
    "no header": ROWS,
    "title and no header": "GPU log, node 1\n\n" + ROWS,
    "no last newline": HEADER + ROWS.strip(),
    "decimal commas": (HEADER + BARE.replace(".", "~")).replace(",", ";").replace("~", ","),
    "dmon": DMON,
    "dmon with times": "".join(f"1738317600 {line}\n" for line in DMON.splitlines()),
    "exporter": scrape((300.5, 90), (60.25, 0)) + scrape((180.25, 40), ("NaN", 0)),
}


@pytest.mark.parametrize("kind", LOGS)
def test_every_kind_of_log_gives_the_same_readings(read, kind):
    log = read(LOGS[kind])
    assert (list(log.power_w), log.gpus) == ([300.5, 60.25, 180.25], 2)
    assert list(log.busy(idle_w=65)) == [True, False, True]
    assert log.skipped["no power reading"] == 1
    assert log.gpu == (None if "dmon" in kind else "a100")


def test_a_log_without_header_or_units_needs_columns(read):
    with pytest.raises(InputError, match="--columns"):
        read(BARE)
    log = read(
        BARE, columns=["timestamp", "index", "name", "power.limit", "utilization.gpu", "power.draw"]
    )
    assert list(log.utilisation) == [90, 0, 40]


def test_two_fields_that_could_be_the_draw_are_ambiguous(read):
    with pytest.raises(InputError, match="ambiguous"):
        read(ROWS.replace("400.00", "123.45"))


@pytest.mark.parametrize("rows", [ROWS, BARE])
def test_a_last_line_cut_anywhere_is_never_misread(read, rows):
    line = rows.splitlines()[0]
    for length in range(1, len(line)):
        log = read(HEADER + rows + line[:length])
        assert list(log.power_w[3:]) in ([], [300.5])
        assert len(log.power_w) + sum(log.skipped.values()) == 5


def test_gpus_are_counted_across_files_and_by_time(read):
    assert read(HEADER + ROWS, DMON).gpus == 4
    assert read(LOGS["exporter"], LOGS["exporter"]).gpus == 2
    assert read(ROWS.replace(", 0,", ",").replace(", 1,", ",")).gpus == 2


def test_quantiles_keep_the_mean_and_ignore_a_spike():
    quantiles = power_quantiles_w(np.append(np.linspace(100, 300, 999), 900))
    assert np.mean(quantiles) == pytest.approx(200, abs=1)
    assert max(quantiles) < 300


@pytest.mark.parametrize(
    ("product", "name"),
    [
        ("NVIDIA A100 80GB PCIe", "a100-pcie"),
        ("NVIDIA H100 80GB HBM3", "h100"),
        ("Tesla V100-PCIE-32GB", "v100"),
        ("NVIDIA H100 PCIe", None),
        ("NVIDIA RTX A4000", None),
    ],
)
def test_catalogue_names(product, name):
    assert catalogue_name(product) == name


def test_real_logs(data_dir):
    folder = data_dir / "telemetry"
    lines = (folder / "plato/gpu_log.csv").read_text().splitlines()
    plato = read_telemetry([folder / "plato/gpu_log.csv"])
    assert (list(plato.power_w), plato.gpus) == ([float(line.split()[-2]) for line in lines], 1)
    h100 = read_telemetry([folder / "h100/query_gpu.csv"])
    assert (len(h100.power_w), h100.gpus, h100.gpu) == (2, 1, "h100")
    dcgm = read_telemetry([folder / "dcgm/metrics.prom"])
    assert (dcgm.gpus, dcgm.gpu, dcgm.power_w.mean()) == (8, "h100", pytest.approx(583.767 / 8))
