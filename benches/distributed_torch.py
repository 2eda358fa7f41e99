"""PyTorch's side of benches/distributed.rs: DistributedDataParallel over gloo, under mpirun."""

import json
import os
import sys
import time
from contextlib import nullcontext

import torch
from torch import distributed, nn
from torch_training import transformer_model

MODES = [("together", 16, True), ("split", 8, True), ("apart", 16, False)]


def main(steps: int, meeting_file: str) -> None:
    rank, size = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    distributed.init_process_group("gloo", f"file://{meeting_file}", rank=rank, world_size=size)
    model = transformer_model()
    if size > 1:
        # The buckets are of Tensure's size, so that they overlap the backward pass here too.
        model = nn.parallel.DistributedDataParallel(
            model, bucket_cap_mb=4, gradient_as_bucket_view=True
        )
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True)
    times: dict[str, list[float]] = {}
    for step in range(steps + 1):
        for mode, texts, averaged in MODES if size > 1 else MODES[:1]:
            tokens, labels = torch.randint(256, (texts, 128)), torch.randint(256, (texts * 128,))
            distributed.barrier()
            start = time.perf_counter()
            optimizer.zero_grad()
            with nullcontext() if averaged else model.no_sync():
                torch.autograd.backward(nn.functional.cross_entropy(model(tokens), labels))
            optimizer.step()
            distributed.barrier()
            if step > 0:
                times.setdefault(mode, []).append((time.perf_counter() - start) * 1e3)
    if rank == 0:
        print(json.dumps(times))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
