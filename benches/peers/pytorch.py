"""PyTorch's side of benches/compare.py: the workloads of benches/workloads/cases.rs."""

import json
import math
import sys
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

Run = Callable[[], list[Tensor]]


def bits(seed: int, count: int) -> Tensor:
    mask = 0xFFFF_FFFF
    x = (torch.arange(count) + seed * 0x9E37_79B9) & mask
    for multiplier in (0x85EB_CA6B, 0xC2B2_AE35):
        x = ((x ^ (x >> 15)) * multiplier) & mask
    return x >> 8


def values(seed: int, *shape: int) -> Tensor:
    return (bits(seed, math.prod(shape)).float() / 8_388_608 - 1).reshape(shape)


def digest(results: list[Tensor]) -> float:
    flat = (x.detach().double().flatten() for x in results)
    return sum(float((x.square() * (torch.arange(len(x)) % 7 + 1)).sum()) for x in flat)


def gradients(loss: Tensor, *inputs: Tensor) -> list[Tensor]:
    return list(torch.autograd.grad(loss, inputs))


def matmul() -> Run:
    a, b = values(1, 1024, 1024), values(2, 1024, 1024)
    return lambda: [a @ b]


def slice_() -> Run:
    x = values(1, 64, 256, 256).requires_grad_()
    return lambda: gradients(x[:, 32:224, 64:192].square().sum(), x)


def concat() -> Run:
    a, b = (values(seed, 64, 256, 256).requires_grad_() for seed in (1, 2))
    return lambda: gradients(torch.cat([a, b], 2).square().sum(), a, b)


def steps() -> Run:
    x = values(1, 256, 32, 128).requires_grad_()

    def run() -> list[Tensor]:
        terms = (x[step].square().sum() for step in range(256))
        return gradients(sum(terms, next(terms)), x)

    return run


def tiny() -> Run:
    x = values(1, 4, 4).requires_grad_()
    return lambda: [gradients((x @ x).tanh()[1:3].square().sum(), x) for _ in range(1000)][-1]


def mlp() -> Run:
    layers = nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 10)
    return training(nn.Sequential(*layers), values(1, 128, 784))


def cnn() -> Run:
    first = nn.Conv2d(1, 32, 3, 1, 1), nn.ReLU(), nn.MaxPool2d(2)
    second = nn.Conv2d(32, 64, 3, 1, 1), nn.ReLU(), nn.MaxPool2d(2)
    head = nn.Flatten(), nn.Linear(3136, 128), nn.ReLU(), nn.Linear(128, 10)
    model = nn.Sequential(*first, *second, *head).to(memory_format=torch.channels_last)
    return training(model, values(1, 128, 1, 28, 28).to(memory_format=torch.channels_last))


def transformer() -> Run:
    mask = nn.Transformer.generate_square_subsequent_mask(128)

    def block() -> nn.Module:
        layer = nn.TransformerEncoderLayer(
            256, 4, 1024, 0, "gelu", batch_first=True, norm_first=True
        )
        # With the hint, the fused kernel runs and the mask is not read.
        layer.forward = partial(layer.forward, src_mask=mask, is_causal=True)
        return layer

    head = nn.LayerNorm(256), nn.Linear(256, 256), nn.Flatten(0, 1)
    model = nn.Sequential(nn.Embedding(256, 256), *(block() for _ in range(4)), *head)
    return training(model, (bits(1, 16 * 128) % 256).reshape(16, 128))


def training(model: nn.Module, x: Tensor) -> Run:
    with torch.no_grad():
        for seed, parameter in enumerate(model.parameters(), 10):
            fan_in = parameter[0].numel()
            parameter.copy_(values(seed, *parameter.shape) * (0.1 if fan_in == 1 else fan_in**-0.5))
        rows, classes = model(x).shape
    labels = bits(2, rows) % classes
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True)

    def run() -> list[Tensor]:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), labels)
        torch.autograd.backward(loss)
        optimizer.step()
        return [loss]

    return run


def main() -> None:
    # Adam's moments decay into subnormal numbers, which Tensure flushes too.
    torch.set_flush_denormal(True)
    workloads = {
        f.__name__.rstrip("_"): f
        for f in (matmul, slice_, concat, steps, tiny, mlp, cnn, transformer)
    }
    print(json.dumps(list(workloads)), flush=True)
    prepared: dict[str, tuple[Run, list[float]]] = {}
    for name, seconds in map(str.split, sys.stdin):
        if name not in prepared:
            fresh = workloads[name]()
            prepared[name] = fresh, [digest(fresh()) for _ in range(3)]
        run, check = prepared[name]
        samples: list[float] = []
        end = time.perf_counter() + float(seconds)
        while len(samples) < 3 or time.perf_counter() < end:
            before = time.perf_counter()
            run()
            samples.append((time.perf_counter() - before) * 1e3)
        print(json.dumps({"check": check, "milliseconds": samples}), flush=True)


if __name__ == "__main__":
    main()
