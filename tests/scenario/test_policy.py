import subprocess
import sys

import pytest

from tf_gym.scenario.policy import Rule, load_policy
from tf_gym.support.errors import InputError

TEXT = """\
[[rules]]
partition = "serve"
pause = "never"

[[rules]]
Tenant = ["vision", 1001]
min_gpus = 16
limit_w = 300
pause = "First"

[[rules]]
limit_w = 350.5
"""


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "policy.toml").write_bytes(text.encode(encoding))
        return load_policy(tmp_path / "policy.toml")

    return read


def test_the_first_rule_whose_conditions_all_hold_counts(read):
    policy = read(TEXT.replace("\n", "\r\n"), "utf-16")
    assert policy.rule_for("vision", "SERVE", "", 64) == Rule(partition="serve", pause="never")
    large = policy.rule_for("1001", "train", "", 16)
    assert (large.limit_w, large.pause) == (300, "first")
    assert policy.rule_for("vision", "train", "", 15).limit_w == 350.5
    assert load_policy({"rules": [{"qos": "low", "limit_w": 200}]}).rule_for(gpus=8) == Rule()


def test_a_policy_is_read_as_it_was_written(read):
    policy = read('description = "a \\"b\\"\\n[[rules]]\\u001b"\n' + TEXT)
    assert read(policy.as_toml()) == policy
    assert read(load_policy({}).as_toml()).rules == ()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[rules]]\naccount = 'a'", "Unknown key 'account'"),
        ("[rules]\nlimit_w = 300", "double brackets"),
        ("[[rules]]\nlimit_w = 0.8", "greater than or equal to 10"),
        ("[[rules]]\npause = 'always'", "'first', 'last' or 'never'"),
        ("[[rules]]\ntenant = []", "at least 1"),
        ("format_version = 2", "Upgrade"),
    ],
)
def test_faults_are_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_the_reader_loads_neither_numba_nor_torch():
    code = "import sys, tf_gym.scenario.policy; sys.exit(bool({'numba', 'torch'} & {*sys.modules}))"
    subprocess.run([sys.executable, "-c", code], check=True)
