import math

import pytest
import torch

from angiosweep.models.transcc import Block, TransCC

SMALL = {"width": 12, "depth": 4, "heads": 3, "decoder_width": 2}


def parameters(settings):
    with torch.device("meta"):
        named = settings.build(224).named_parameters()
    return sum(value.numel() for key, value in named if not key.endswith("positions"))


def test_has_the_papers_parameter_count_at_an_mep_width_of_2048():
    assert parameters(TransCC(expansion=2048 / 768)) == 100_434_369
    assert round(parameters(TransCC()), -5) == 119_500_000


def test_each_switch_changes_its_own_part_only():
    full = parameters(TransCC())
    depthwise_and_norm = 3072 * (9 + 1 + 2)
    assert full - parameters(TransCC(mep=False)) == 12 * depthwise_and_norm
    convolutions = 9 * (128 + 128 * 256 + 256 * 512 + 512 * 768) + 768 * 768
    biases_and_norms = 3 * (128 + 256 + 512 + 768 + 768)
    patches = 16 * 16 * 768 + 768
    assert full - parameters(TransCC(fie=False)) == convolutions + biases_and_norms - patches


@pytest.mark.parametrize("mep", [True, False])
def test_a_block_equals_the_papers_equations(mep):
    torch.manual_seed(0)
    rows, columns = 3, 5
    block = Block(TransCC(**SMALL, mep=mep, expansion=2)).double().eval()
    for tensor in block.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.1, 0.6).mul_(1 if tensor.ndim == 1 else torch.randn_like(tensor))
    z = torch.randn(rows * columns, 12, dtype=torch.float64)

    def linear(layer, x):
        return x @ layer.weight.T + layer.bias

    def norm(layer, x, mean, variance):
        return (x - mean) / (variance + layer.eps).sqrt() * layer.weight + layer.bias

    def layer_norm(layer, x):
        return norm(layer, x, x.mean(1, keepdim=True), x.var(1, correction=0, keepdim=True))

    q, k, v = linear(block.attention.qkv, layer_norm(block.attention_norm, z)).split(12, 1)
    heads = [slice(start, start + 4) for start in (0, 4, 8)]
    attended = [(q[:, h] @ k[:, h].T / math.sqrt(4)).softmax(1) @ v[:, h] for h in heads]  # eq. 5
    z_prime = linear(block.attention.project, torch.cat(attended, 1)) + z  # eq. 4

    hidden = linear(block.perceptron.expand, layer_norm(block.perceptron_norm, z_prime))  # eq. 7
    if mep:
        conv, bn = block.perceptron.local
        convolved = conv.bias.repeat(rows * columns, 1)
        for token in range(rows * columns):  # eq. 8 and 9
            for dy in (-1, 0, 1):
                for dx in (-1, 0, 1):
                    y, x = token // columns + dy, token % columns + dx
                    if 0 <= y < rows and 0 <= x < columns:
                        kernel = conv.weight[:, 0, dy + 1, dx + 1]
                        convolved[token] += kernel * hidden[y * columns + x]
        hidden = norm(bn, convolved, bn.running_mean, bn.running_var)
    gelu = hidden * (1 + torch.erf(hidden / math.sqrt(2))) / 2
    expected = linear(block.perceptron.reduce, gelu) + z_prime  # eq. 10 and 11

    torch.testing.assert_close(block(z[None], (rows, columns))[0], expected)


@pytest.mark.parametrize(("depth", "taps"), [(12, [3, 6, 9, 12]), (2, [1, 1, 2, 2])])
def test_the_decoder_reads_the_end_of_each_quarter(depth, taps):
    assert TransCC(**SMALL | {"depth": depth}).build(32).net.taps == taps


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"heads": 7}, "multiple of heads"), ({"expansion": 0}, "above 0"), ({"dropout": 1}, "0.9")],
)
def test_refuses_settings_that_cannot_work(settings, message):
    with pytest.raises(ValueError, match=message):
        TransCC(**settings)
