"""PyTorch's side. A name that ends in `@channels_last` runs in that memory format."""

import torch
import torch_cases as cases
import torch_training as training
from side import Run, serve

PLAIN = {
    "matmul": cases.matmul,
    "slice": cases.slice_,
    "concat": cases.concat,
    "steps": cases.steps,
    "tiny": cases.tiny,
    "idle": training.idle,
    "mlp": training.mlp,
    "transformer": training.transformer,
}


def prepare(request: str) -> Run:
    name, _, variant = request.partition("@")
    layout = torch.channels_last if variant else torch.contiguous_format
    if name in PLAIN:
        return PLAIN[name]()
    if name == "cnn":
        return training.cnn(layout)
    if "/" not in name:
        # Importing transformers and timm takes seconds, which the other workloads need not wait.
        import torch_pretrained

        return torch_pretrained.prepare(name, layout)
    kind, shape, settings = name.split("/")
    sizes = [int(size) for size in shape.split("x")]
    if kind == "product":
        return cases.product(sizes, settings)
    return cases.convolution(sizes, settings, kind == "convgrad", layout)


if __name__ == "__main__":
    # Adam's moments decay into subnormal numbers, which Tensure flushes too.
    torch.set_flush_denormal(True)
    version = torch.__version__.partition("+")[0]
    serve(f"{version} ({torch.backends.cpu.get_cpu_capability()})", prepare)
