"""The training steps of benches/workloads/training.rs, in PyTorch."""

from functools import partial

import side
import torch
from side import Run
from torch import Tensor, nn
from torch_cases import values


def idle() -> Run:
    """A step that needs next to no memory, after which the process counts as idle."""
    return training(nn.Linear(2, 2), values(1, 1, 2), 1, 2)


def mlp() -> Run:
    layers = nn.Linear(784, 512), nn.ReLU(True), nn.Linear(512, 256), nn.ReLU(True)
    return training(nn.Sequential(*layers, nn.Linear(256, 10)), values(1, 128, 784), 128, 10)


def cnn(layout: torch.memory_format) -> Run:
    first = nn.Conv2d(1, 32, 3, 1, 1), nn.ReLU(True), nn.MaxPool2d(2)
    second = nn.Conv2d(32, 64, 3, 1, 1), nn.ReLU(True), nn.MaxPool2d(2)
    head = nn.Flatten(), nn.Linear(3136, 128), nn.ReLU(True), nn.Linear(128, 10)
    model = nn.Sequential(*first, *second, *head).to(memory_format=layout)
    return training(model, values(1, 128, 1, 28, 28).to(memory_format=layout), 128, 10)


def transformer_model() -> nn.Module:
    """From 128 tokens of 256 kinds in each text, to one row of logits for each token."""
    mask = nn.Transformer.generate_square_subsequent_mask(128)

    def block() -> nn.Module:
        layer = nn.TransformerEncoderLayer(
            256, 4, 1024, 0, "gelu", batch_first=True, norm_first=True
        )
        # With the hint, the fused kernel runs and the mask is not read.
        layer.forward = partial(layer.forward, src_mask=mask, is_causal=True)
        return layer

    head = nn.LayerNorm(256), nn.Linear(256, 256), nn.Flatten(0, 1)
    return nn.Sequential(nn.Embedding(256, 256), *(block() for _ in range(4)), *head)


def transformer() -> Run:
    tokens = torch.from_numpy(side.classes(1, 256, 16, 128))
    return training(transformer_model(), tokens, 16 * 128, 256)


def training(model: nn.Module, x: Tensor, rows: int, kinds: int) -> Run:
    parameters = list(model.parameters())
    with torch.no_grad():
        for seed, parameter in enumerate(parameters, 10):
            fan_in = parameter[0].numel()
            parameter.copy_(values(seed, *parameter.shape) * (0.1 if fan_in == 1 else fan_in**-0.5))
    labels = torch.from_numpy(side.classes(2, kinds, rows))
    optimizer = torch.optim.AdamW(parameters, 1e-3, fused=True)

    def run() -> list[Tensor | None]:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), labels)
        torch.autograd.backward(loss)
        optimizer.step()
        return [*(parameter.grad for parameter in parameters), loss.detach()]

    return run
