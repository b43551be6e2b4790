"""Real jobs, agents and controllers, each a process."""

import json
import re
import socket
import subprocess
import sys
import time
import urllib.request

from benchmarks.live import kills
from benchmarks.live.local_site import TF_GYM, job, local_site, until
from tf_gym.live.recording import read_recording


def test_a_kill_of_each_kind_stops_no_training_and_leaves_no_limit(library, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["kills", "--kills", "4"])
    kills.main()
    printed = capsys.readouterr().out
    assert printed.count(" | 1 | ") == len(kills.VICTIMS)
    assert int(re.search(r"(\d+) regroupings", printed)[1]) >= 2
    assert float(re.search(r"within (\S+) of plain", printed)[1]) < 1e-4


def train_on_the_launch_ring(rank):
    from tf_gym.live.demo_job import new_model, training
    from tf_gym.runtime import attach

    model = new_model(2, 8, 1)
    attachment = attach(model, name='a "job"\x1b[2J', gpu=f"gpu{rank}")
    for _ in training(model, 8):
        assert attachment.groups == [[0, 1, 2]]
        time.sleep(0.05)


def test_without_apply_a_controller_only_watches_records_and_serves_metrics(library, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with local_site(3) as site, job(site, train_on_the_launch_ring) as ranks:
        watching = "--metrics-port", port, "--record", tmp_path / "day.jsonl"
        site.start_control("--controller", "benchmarks.live.local_site:Restless", *watching)
        for node in range(3):
            site.start_agent(node)
        until(lambda: site.log("control").count('"limits_w": {"node') >= 4, "four targets")
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as page:
            metrics = page.read().decode()
        assert all(rank.is_alive() for rank in ranks)
        assert not any(gpus["sets"][0] for gpus in site.gpus)
        last = json.loads(site.log("control").splitlines()[-1])
    assert not last["applied"]
    assert 'tf_gym_gpu_limit_watts{host="node2"} 380.0' in metrics
    assert "tf_gym_applying 0.0" in metrics
    jobs = [survey.jobs for survey in read_recording(tmp_path / "day.jsonl")[1] if survey.jobs]
    assert [slot.power_w for slot in jobs[-1][0].slots] == [250] * 3


def test_the_demo_regroups_a_real_job_and_says_what_stands_in():
    done = subprocess.run([*TF_GYM, "demo", "--seconds", "9"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Stand-ins:" in done.stdout
    assert "Regroupings while training: 0" not in done.stdout
    assert "as it was found: yes" in done.stdout
