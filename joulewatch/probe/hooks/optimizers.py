"""Optimizer steps, also those that a CUDA graph replays."""

from __future__ import annotations

import functools
from threading import get_ident
from time import monotonic
from typing import Any

from ..patching import Compiler, harmless, uncompiled, wrap
from ..routine import routine
from ..spans import followed_by
from ..training import training

_capturing: list[int] = []
# The optimizers that step in each captured graph.
_captured: dict[int, list[int]] = {}


@harmless
def _stepped(optimizer: Any) -> None:
    # By its first parameter, so that a new optimizer for the same model takes over from the old one.
    groups = optimizer.param_groups
    key = id(groups[0]["params"][0] if groups and groups[0]["params"] else optimizer)
    if _capturing:
        _captured.setdefault(_capturing[-1], []).append(key)
    else:
        training.optimized(key, getattr(optimizer, "found_inf", None), id(optimizer))


def hook(torch: Any) -> None:
    """PyTorch passes each optimizer class's `step` through `profile_hook_step` when the first instance is made."""
    profiled, tracing = torch.optim.Optimizer.profile_hook_step, Compiler.tracing

    def profile_hook_step(function: Any) -> Any:
        original = profiled(function)
        training.activate()

        @functools.wraps(original)
        @uncompiled
        def step(*args: Any, **kwargs: Any) -> Any:
            if tracing() or training.in_optimizer:
                return original(*args, **kwargs)
            training.in_optimizer = True
            try:
                result = original(*args, **kwargs)
            finally:
                training.in_optimizer = False
            # Only the training thread makes routine fetches.
            if id(args[0]) != routine.optimizer or not (routine.fetched or get_ident() == training.timeline.thread):
                _stepped(args[0])
                return result
            training.steps += 1
            training.samples += routine.fetched
            training.last_step, routine.fetched, training.mid_step = (routine.fetched, 0), 0, False
            if routine.looked:
                training.add_measured()
            ledger = training.timeline.ledger
            if ledger.plain:
                now = monotonic()
                ledger.step_seconds.append(now - ledger.stepped_at)
                ledger.stepped_at, ledger.fetched = now, ledger.seconds["input"]
                if (waited := ledger.seconds["communication"]) > ledger.waited:
                    ledger.wait_seconds.append(waited - ledger.waited)
                    ledger.waited = waited
            else:
                training.timeline.clock.step()
            return result

        return step

    torch.optim.Optimizer.profile_hook_step = staticmethod(profile_hook_step)


def hook_graphs(module: Any) -> None:
    @harmless
    def begin(graph: Any) -> None:
        training.break_routine()
        _captured.pop(id(graph), None)
        _capturing.append(id(graph))
        if training.timeline.stream:
            training.timeline.stream.begin_capture()

    @harmless
    def end() -> None:
        _capturing.clear()
        if training.timeline.stream:
            training.timeline.stream.end_capture()

    def beginning(original: Any) -> Any:
        def call(self: Any, *args: Any, **kwargs: Any) -> Any:
            begin(self)
            try:
                return original(self, *args, **kwargs)
            except BaseException:
                end()
                raise

        return call

    def ending(original: Any) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                return original(*args, **kwargs)
            finally:
                end()

        return call

    def replayed(graph: Any) -> None:
        for key in _captured.get(id(graph), ()):
            training.optimized(key, None)

    wrap(module, "CUDAGraph.capture_begin", beginning)
    wrap(module, "CUDAGraph.capture_end", ending)
    wrap(module, "CUDAGraph.replay", followed_by(replayed))
