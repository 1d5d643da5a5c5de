"""A GRU that does the work of each distinct prefix of a batch's questions once."""

import torch
from torch import Tensor

from rsvqa_ext.ops import reference
from rsvqa_ext.ops.registration import as_sums, autocast, kernels, like, register

SAVED = 5  # quantities per step


def gru(
    word_gates: Tensor, weight: Tensor, bias: Tensor, tokens: Tensor, lengths: Tensor
) -> Tensor:
    """A one-layer GRU's state after each question's last word: (N, width).

    `word_gates` (words, 3 * width) is each word's input to the gates, which for an `nn.GRU` is
    `linear(embeddings, weight_ih_l0, bias_ih_l0)`. `weight` and `bias` are its recurrent ones.
    `tokens` (N, positions) picks the words, up to `lengths` (N). The kernel is for the CPU.
    """
    if not word_gates.is_cpu:
        return reference.gru(word_gates, weight, bias, tokens, lengths)
    (gates,) = autocast(word_gates)
    result: Tensor = _op(gates, as_sums(weight, gates), as_sums(bias, gates), tokens, lengths)[0]
    return result


def _fake(
    word_gates: Tensor, weight: Tensor, bias: Tensor, tokens: Tensor, lengths: Tensor
) -> tuple[Tensor, Tensor]:
    prefixes, width = torch.library.get_ctx().new_dynamic_size(), weight.shape[1]
    return word_gates.new_empty(tokens.shape[0], width), word_gates.new_empty(
        prefixes, SAVED, width
    )


_op = register(
    "gru",
    fake=_fake,
    fake_backward=lambda grad, *inputs: like(*inputs[:3]),
    save=lambda ctx, output, *inputs: ctx.save_for_backward(*inputs, output[1]),
    backward=lambda ctx, grad: kernels.gru_backward.default(grad, *ctx.saved_tensors),
)
