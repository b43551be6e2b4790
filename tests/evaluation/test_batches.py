"""Batches on several threads give the figures of one episode at a time."""

import threading
import time

import pytest
from threadpoolctl import threadpool_limits

import tf_gym
from tf_gym.evaluation import batches
from tf_gym.evaluation.episodes import play_episodes
from tf_gym.evaluation.player import Player, Source

# No hold divides a prime number of steps.
SHORT = tf_gym.load_scenario("small", {"control": {"episode_steps": 7}})
SOURCE = Source("Thunderfield-v0", SHORT, "tiresias", "val")


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(batches, "MOST_TOGETHER", 2)
    monkeypatch.setattr(batches, "_HELD_NODE_STEPS", 3 * SHORT.cluster.nodes)


@pytest.mark.parametrize("name", ["ppo", "dl-amcc", "pid"])
def test_threads_change_no_figure(name, monkeypatch):
    player, tables, askers = Player(SOURCE, name), [], set()
    predict = player.controller.predict

    def noting(*args, **options):
        askers.add(threading.current_thread())
        return predict(*args, **options)

    player.controller.predict = noting
    for threads in 1, 2:
        monkeypatch.setattr(batches, "usable_threads", lambda threads=threads: threads)
        tables.append(player.play(range(7)).tolist())
    assert tables[0] == tables[1]
    assert (askers == {threading.current_thread()}) == (name == "pid")


@pytest.mark.parametrize("name", ["static", "all-rack"])
def test_holding_a_constant_action_changes_no_figure(name):
    player = Player(SOURCE, name)
    alone = play_episodes(player.env, player.controller, range(5))
    assert player.play(range(5)).tolist() == alone.tolist()
    assert player.keywords.hold == 1


def test_an_error_in_one_batch_stops_the_others(monkeypatch):
    monkeypatch.setattr(batches, "usable_threads", lambda: 2)
    player, calls = Player(SOURCE, "ppo"), []
    predict = player.controller.predict

    def failing(obs, **options):
        if len(obs) == 2:
            raise ZeroDivisionError
        calls.append(time.sleep(0.3))
        return predict(obs, **options)

    player.controller.predict = failing
    with pytest.raises(ZeroDivisionError):
        player.play(range(3))
    assert len(calls) < SHORT.control.episode_steps


def test_a_process_that_is_held_to_one_thread_takes_one():
    with threadpool_limits(1):
        assert batches.usable_threads() == 1
