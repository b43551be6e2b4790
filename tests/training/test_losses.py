import numpy as np
import pytest
import torch

from tf_gym.training.dl_amcc_model import build_network, expected_edp_change, fold
from tf_gym.training.labels import POWER_SHIFTS
from tf_gym.training.settings import DlAmccSettings


def test_the_edp_term_is_the_expected_cost_and_has_a_gradient():
    batch = {
        "choice_costs": torch.tensor([[0.0, -0.03, 0.06]]),
        "acted_power": torch.tensor([0.5]),
        "power_costs": 0.2 * torch.tensor([POWER_SHIFTS]),
    }
    logits = torch.zeros(1, 3, requires_grad=True)
    power = torch.tensor([0.25], requires_grad=True)
    change = expected_edp_change(logits, power, batch)
    change.backward()
    assert change.item() == pytest.approx(0.01 - 3 * 0.2 * 0.25)
    # The softmax's gradient is p (cost - mean cost).
    assert logits.grad[0].tolist() == pytest.approx([-0.01 / 3, -0.04 / 3, 0.05 / 3])
    assert power.grad.item() == pytest.approx(3 * 0.2)


def test_the_network_has_the_papers_layers():
    names = [type(layer).__name__ for layer in build_network(DlAmccSettings())][1:]
    assert " ".join(names) == "Linear ReLU BatchNorm1d Linear ReLU Dropout Linear ReLU Linear"


def test_folded_layers_give_what_torch_gives():
    torch.manual_seed(0)
    settings = DlAmccSettings()
    network = build_network(settings)
    rows = 3 * torch.rand(64, settings.inputs.size) + 1
    network[0].measure(rows.numpy())
    network(rows)
    torch.nn.init.normal_(network[3].weight)
    torch.nn.init.normal_(network[3].bias)
    *hidden, (matrix, bias) = fold(network)
    values = rows.numpy()
    for weight, shift in hidden:
        values = np.maximum(values @ weight + shift, 0)
    np.testing.assert_allclose(values @ matrix + bias, network.eval()(rows).detach(), atol=1e-4)
