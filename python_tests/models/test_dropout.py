import pytest
import torch

from rsvqa_ext.models.dropout import Dropout


@pytest.mark.parametrize("p", [0.1, 0.5, 0.9])
def test_elements_are_dropped_independently_and_the_rest_scaled(p):
    torch.manual_seed(0)
    ones = torch.ones(7, 40_001, requires_grad=True)
    output = Dropout(p)(ones.T)
    dropped = (output == 0).flatten()
    assert output.unique().tolist() == pytest.approx([0, 1 / (1 - p)], rel=1e-3)
    for lane in range(4):  # the four elements of one draw
        assert dropped[lane::4].float().mean().item() == pytest.approx(p, abs=0.008)
        both = dropped[lane + 1 :] & dropped[: -lane - 1]
        assert both.float().mean().item() == pytest.approx(p * p, abs=0.005)
    assert torch.equal(torch.autograd.grad(output.sum(), ones)[0].T, output)


def test_the_mask_follows_the_seed_and_the_dtype_is_kept():
    ones, outputs = torch.ones(99, dtype=torch.bfloat16), []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        outputs.append(Dropout(0.5)(ones))
    assert torch.equal(outputs[0], outputs[1])
    assert not torch.equal(outputs[0], outputs[2])
    assert outputs[0].dtype == torch.bfloat16
