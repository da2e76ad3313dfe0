"""The job that probe.py times. The model is tiny, so that what is added to a step stands out from the noise."""

import contextlib
import json
import os
import socket
import sys
import time

import torch

contender, address, device, layers, steps = sys.argv[1:4] + [int(number) for number in sys.argv[4:]]
model = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(layers))).to(device)
if os.environ["WORLD_SIZE"] != "1":
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), 1e-3)
loader = torch.utils.data.DataLoader(torch.randn(4 * steps, 8), 4)
around_step = contextlib.nullcontext
if contender == "traceml-ai":
    import traceml_ai

    traceml_ai.init(mode="auto")
    around_step = traceml_ai.trace_step


def clocks():
    return time.thread_time(), time.perf_counter()


def counted():
    if contender == "joulewatch":
        return sys.modules["_joulewatch_listener"].training.steps
    return contender == "traceml-ai" and traceml_ai.runtime.arming.is_tracing_armed()


with socket.socket(socket.AF_UNIX) as connection:
    connection.connect(address)
    turns = connection.makefile("rw")
    while turns.readline():
        began = clocks()
        for batch in loader:
            with around_step(model):
                optimizer.zero_grad()
                model(batch.to(device, non_blocking=True)).square().mean().backward()
                optimizer.step()
        cpu, wall = (1e6 * (after - before) / steps for before, after in zip(began, clocks(), strict=True))
        print(json.dumps({"cpu": cpu, "wall": wall, "counted": counted()}), file=turns, flush=True)
if torch.distributed.is_initialized():
    torch.distributed.destroy_process_group()
