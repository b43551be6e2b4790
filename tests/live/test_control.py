"""The controller's loop, with the test as its agents."""

import signal
import subprocess
import sys
from contextlib import ExitStack, closing
from unittest import mock

import pytest

from tests.live.test_deciding import SCENARIO
from tf_gym.live import transport
from tf_gym.live.control import Loop
from tf_gym.live.deciding import Decider
from tf_gym.live.stopping import Stop
from tf_gym.live.uplinks import Counters
from tf_gym.telemetry.messages import NodeReport, Request, parse

QUICK = SCENARIO.model_copy(update={"control": SCENARIO.control.model_copy(update={"step_s": 0.1})})


@pytest.mark.parametrize("rival", ["node1.other.example", "node1"])
def test_a_second_agent_for_a_node_is_refused_and_gets_no_orders(rival):
    said, kinds = [], [set(), set()]
    with ExitStack() as held:
        line = held.enter_context(transport.listen(transport.Address("127.0.0.1", 0), None))
        address, counters = transport.bound_address(line), Counters(None, QUICK.cluster, print)
        loop = Loop(QUICK, line, Decider(SCENARIO, "static"), counters, True, said.append)
        steps = held.enter_context(closing(loop.steps(Stop())))
        agents = [held.enter_context(transport.connect(address, None)) for _ in range(2)]
        for _ in range(12):
            for agent, host, seen in zip(agents, ["node1", rival], kinds, strict=True):
                if agent is agents[0] or kinds[0]:
                    transport.send(agent, NodeReport(host=host, token="t"))
                while agent.poll(0):
                    seen.add(parse(Request, agent.recv()).root.kind)
            next(steps)
    assert kinds == [{"poll", "order"}, {"refusal"}]
    assert "already speaks for" in said[0]


def test_a_signal_abandons_a_decision_and_takes_the_orders_back():
    stop, decider = Stop(), mock.Mock()

    def stuck(_):
        try:
            stop._on_signal()
        except Exception:
            pytest.fail("A controller's own handler must not swallow the stop.")
        pytest.fail("The decision went on.")

    decider.decide = stuck
    with transport.listen(transport.Address("127.0.0.1", 0), None) as line:
        loop = Loop(QUICK, line, decider, Counters(None, QUICK.cluster, print), True, print)
        with mock.patch.object(loop, "_order") as order:
            assert list(loop.steps(stop)) == []
    order.assert_called_once_with(({}, {}, None))


_STUCK = """
import time
from tf_gym.live.stopping import Abandoned, stop_on_signals
with stop_on_signals(1) as stop:
    try:
        with stop.abandonable():
            print(flush=True)
            {work}
    except Abandoned:
        pass
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    ("work", "code"), [("time.sleep(600)", 0), ("sum(range(10**15))", -signal.SIGKILL)]
)
def test_stuck_code_is_stopped_even_if_python_never_gets_a_turn(number, work, code):
    command = [sys.executable, "-c", _STUCK.format(work=work)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as service:
        try:
            service.stdout.readline()
            with pytest.raises(subprocess.TimeoutExpired):
                service.wait(0.2)
            service.send_signal(number)
            assert service.wait(30) == code
        finally:
            service.kill()
