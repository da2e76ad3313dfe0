"""A job that knows nothing of Joulewatch, with a fault to order. Rank 0 prints what it measured itself, as JSON."""

import argparse
import json
import os
import tempfile
import time

import pynvml
import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--rows", type=int, default=16384, help="of the matrices: a step takes about 25 ms on an H100")
parser.add_argument("--width", type=int, default=4096)
parser.add_argument("--load-seconds", type=float, default=0)
parser.add_argument("--late-seconds", type=float, default=0, help="for rank 1, in each step")
parser.add_argument("--stop-seconds", type=float, default=0, help="for rank 1, before its last step")
parser.add_argument("--save-every", type=int, default=0)
args = parser.parse_args()
rank = int(os.environ.get("RANK", "0"))


class Data(torch.utils.data.Dataset):
    def __len__(self):
        return args.steps

    def __getitem__(self, index):
        if args.load_seconds:
            time.sleep(args.load_seconds)
        return torch.full((1,), 1.0 + index % 2)


def clocks():
    torch.cuda.synchronize()
    return time.time(), pynvml.nvmlDeviceGetTotalEnergyConsumption(gpu) / 1000


pynvml.nvmlInit()
gpu = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties(0).uuid}")
kind = {"device": "cuda", "dtype": torch.bfloat16}
layers = [(torch.nn.Linear(args.width, args.width, **kind), torch.nn.LayerNorm(args.width, **kind)) for _ in range(8)]
model = torch.nn.Sequential(*(part for layer in layers for part in layer))
if "RANK" in os.environ:
    # NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
    os.environ |= {"NCCL_HOSTID": f"host{rank}", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
    dist.init_process_group("nccl")
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), 1e-4)
rows = torch.randn(args.rows, args.width, **kind)
for step, scale in enumerate(torch.utils.data.DataLoader(Data(), pin_memory=True), 1):
    if rank == 1:
        time.sleep(args.late_seconds + args.stop_seconds * (step == args.steps))
    model(rows * scale.to(**kind, non_blocking=True)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    if args.save_every and step % args.save_every == 0:
        with tempfile.TemporaryFile() as file:
            torch.save(model.state_dict(), file)
    if step == 5:
        began = clocks()
seconds, joules = ((after - before) / (args.steps - 5) for before, after in zip(began, clocks(), strict=True))
if rank == 0:
    print(json.dumps({"steps": args.steps, "step_seconds": seconds, "joules_per_step": joules}))
if dist.is_initialized():
    dist.destroy_process_group()
