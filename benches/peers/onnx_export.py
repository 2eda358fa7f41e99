"""Exports a pretrained model from PyTorch for ONNX Runtime: onnx_export.py NAME FILE.

`minilm@fused` has the fused operators that ONNX Runtime offers for transformers.
"""

import sys
from pathlib import Path
from typing import Any

import torch
import torch_pretrained
from onnxruntime.transformers.optimizer import optimize_model
from torch import Tensor


def fuse_attention(layer: Any) -> None:
    """ONNX Runtime's optimiser does not recognise this attention, so it is exported ready fused."""
    parts = layer.query, layer.key, layer.value
    weight = torch.cat([part.weight for part in parts]).detach().T.contiguous()
    bias = torch.cat([part.bias for part in parts]).detach()

    def forward(states: Tensor, *_: object, **__: object) -> tuple[Tensor, None]:
        operator, settings = "com.microsoft::Attention", {"num_heads": layer.num_attention_heads}
        inputs = states, weight, bias
        return torch.onnx.ops.symbolic(
            operator, inputs, settings, dtype=states.dtype, shape=states.shape, version=1
        ), None

    layer.forward = forward


def main(name: str, path: Path) -> None:
    model: Any
    # The default attention would be exported with a test for NaN on every probability.
    model, x = (
        torch_pretrained.resnet18() if name == "resnet18" else torch_pretrained.minilm("eager")
    )
    if name == "minilm@fused":
        for block in model.encoder.layer:
            fuse_attention(block.attention.self)
    partial = path.with_suffix(".partial.onnx")
    torch.onnx.export(model, (x,), partial, external_data=False, verbose=False)
    if name == "minilm@fused":
        optimize_model(str(partial), "bert", opt_level=0).save_model_to_file(str(partial))
    partial.rename(path)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
