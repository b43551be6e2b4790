"""Has the commands write a site's files and a leaderboard's result, as samples of their formats."""

import contextlib
import tempfile
from pathlib import Path

from tf_gym.cli.main import main
from tf_gym.scenario.policy import load_policy

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
JOBS = """\
job_id,submit_s,gpus,duration_s,model,tenant,mean_power_w,busy_power_w,start_s,node_list,\
active_share,idle_gpus,partition,qos,time_limit_s,service
a,0,8,1500,bert-large,language,210,,5,gpu[01-02],1,0,train,low,3600,0
=b,120,4,900,,vision,,280,130,gpu03,0.5,1,serve,high,,1
"""
RULES = [
    {"partition": "serve", "pause": "never"},
    {"tenant": ["language", "speech"], "qos": "low", "min_gpus": 8, "limit_w": 250},
    {"limit_w": 312.5, "pause": "first"},
]
COMMANDS = """\
import topology {examples}/topology.conf --nodes gpu[01-08] --into site.toml --set cluster.gpus_per_node=4
import trace {scratch}/jobs.csv --into site.toml
replay --scenario site.toml --schedulers recorded --controllers static --caps 250 --plan-out plan.csv --power-out power.csv
leaderboard --env Thunderfield-v0 --controllers all-rack --episodes 2 --split val --out leaderboard.json
"""  # noqa: E501


def write_into(folder):
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(folder):
        Path(scratch, "jobs.csv").write_text(JOBS)
        for line in COMMANDS.splitlines():
            try:
                main([word.format(examples=EXAMPLES, scratch=scratch) for word in line.split()])
            except SystemExit as stop:
                if stop.code:
                    raise
    (folder / "policy.toml").write_text(load_policy({"rules": RULES}).as_toml())
