"""ONNX Runtime's side. Its argument is the folder in which the exported graphs are kept."""

import os
import subprocess
import sys
from pathlib import Path

import onnxruntime
from side import Run, classes, serve, values


def prepare(name: str) -> Run:
    path = Path(sys.argv[1], f"{name}.onnx")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        # In a process of its own, so that none of PyTorch's threads live in this one.
        exporter = Path(__file__).with_name("onnx_export.py")
        subprocess.check_call([sys.executable, exporter, name, path])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    x = values(1, 1, 3, 224, 224) if name == "resnet18" else classes(1, 30_522, 16, 128)
    inputs = {session.get_inputs()[0].name: x}
    return lambda: session.run(None, inputs)


if __name__ == "__main__":
    serve(onnxruntime.__version__, prepare)
