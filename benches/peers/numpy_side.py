"""NumPy's side, which stands for the OpenBLAS inside it."""

import numpy as np
from side import Run, serve, values


def matmul(_name: str) -> Run:
    a, b = values(1, 1024, 1024), values(2, 1024, 1024)
    return lambda: [a @ b]


if __name__ == "__main__":
    serve(np.__version__, matmul)
