"""Loops that use what CUDA alone has. Prints the named one's losses, and the updates that it made, as JSON."""

import contextlib
import json
import os
import sys
import tempfile

import torch
from torch import nn
from torch.utils.data import DataLoader

STEPS = 12
os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(64, 64), nn.Dropout(), nn.Linear(64, 1)).cuda()
loader = DataLoader(torch.randn(8 * STEPS, 64), 8, pin_memory=True, num_workers=1)


def loop(forward, optimizer=None):
    optimizer, losses = optimizer or torch.optim.SGD(model.parameters(), 0.01), []
    for batch in loader:
        optimizer.zero_grad()
        loss = forward(batch.cuda(non_blocking=True)).square().mean()
        losses.append(loss.detach().clone())
        loss.backward()
        optimizer.step()
    return losses, STEPS


def unsynchronized():
    """PyTorch raises at any wait for the GPU."""
    torch.cuda.set_sync_debug_mode("error")
    try:
        return loop(model)
    finally:
        torch.cuda.set_sync_debug_mode("default")


def side_stream():
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        return loop(model)


def scaled():
    optimizer, scaler, losses = torch.optim.Adam(model.parameters(), fused=True), torch.amp.GradScaler(init_scale=2), []
    for step, batch in enumerate(loader):
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            losses.append(model(batch.cuda()).float().square().mean())
        scaler.scale(losses[-1] * (float("inf") if step in (4, 7) else 1)).backward()
        scaler.step(optimizer)
        scaler.update()
    return losses, int(optimizer.state[next(model.parameters())]["step"])


def graphed():
    optimizer, rows, losses = torch.optim.Adam(model.parameters(), capturable=True), torch.ones(8, 64).cuda(), []

    def step():
        optimizer.zero_grad()
        loss = model(rows).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        loss = step()
    for batch in loader:
        rows.copy_(batch)
        graph.replay()
        losses.append(loss.clone())
    return losses, int(optimizer.state[next(model.parameters())]["step"])


def compiled():
    return loop(torch.compile(lambda rows: model(rows), mode="reduce-overhead"))


def sharded():
    from torch.distributed.fsdp import fully_shard

    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    torch.cuda.set_device(0)
    torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)
    for module in (model[0], model):
        fully_shard(module)
    try:
        return loop(model)
    finally:
        torch.distributed.destroy_process_group()


def trainer():
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    gpt = GPT2LMHeadModel(GPT2Config(vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=1))
    texts = [{"input_ids": ids, "labels": ids} for ids in torch.randint(32, (200, 8))]
    with tempfile.TemporaryDirectory() as folder:
        options = {"gradient_accumulation_steps": 2, "logging_steps": 1, "bf16": True, "report_to": []}
        own = Trainer(gpt, TrainingArguments(folder, max_steps=STEPS, **options), train_dataset=texts)
        own.train()
    return [entry["loss"] for entry in own.state.log_history if "loss" in entry], own.state.global_step


def lightning():
    import lightning

    losses = []

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            losses.append(self.model(batch).square().mean())
            return losses[-1]

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    own = lightning.Trainer(
        max_epochs=2,
        devices=1,
        logger=False,
        enable_checkpointing=False,
        plugins=lightning.pytorch.plugins.environments.LightningEnvironment(),
    )
    own.fit(Module(), loader)
    return losses, own.global_step


with contextlib.redirect_stdout(sys.stderr):
    losses, steps = globals()[sys.argv[1]]()
torch.cuda.synchronize()
print(json.dumps({"steps": steps, "losses": [float(loss).hex() for loss in losses]}))
