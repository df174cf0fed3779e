from unittest import mock

import pytest
import torch

from trainledger.learners.engine.optimizers import Sgd


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_rate_is_not_rounded_to_the_precision_of_its_gradient(dtype):
    gradient = torch.linspace(-3, 3, 999).to(dtype)[None]
    steps = Sgd.steps(None, {}, {"weight": gradient.clone()}, 0.05, mock.Mock())
    assert torch.equal(steps["weight"], (gradient.float() * 0.05).to(dtype))
