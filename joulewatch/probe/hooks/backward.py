"""Backward passes, and the waits of DDP and FSDP.

Both wait for their gradients in a callback at the end of the backward pass. A callback queued as the pass starts runs
before theirs, so the time from it to the pass's return is the communication that the arithmetic did not hide.
"""

from __future__ import annotations

from time import monotonic
from typing import Any

from ..patching import Compiler, say_failed, unseen, wrap
from ..routine import routine
from ..spans import followed_by, time_as
from ..timeline import Block
from ..training import training

_WAITING: tuple[Block, ...] = (("communication", None),)


class _State:
    def __init__(self) -> None:
        self.reduces = False
        self.waiting: int | None = None
        self.queue_callback: Any = None
        self.compiled_autograd: Any = None


_state = _State()


@unseen
def _queue(gradients: Any) -> None:
    _state.queue_callback(_begin_wait)


_QUEUE = {0: _queue}


@unseen
def _begin_wait() -> None:
    timeline = training.timeline
    ledger = timeline.ledger
    if ledger.plain and not timeline.entered:
        _state.waiting, timeline.entered, ledger.since, ledger.phase = 1, _WAITING, monotonic(), "communication"
    elif not _state.waiting:
        _state.waiting = timeline.enter("communication")


@unseen
def _expect_wait(arguments: Any) -> None:
    """The hook goes with the graph. On one that is kept for a second pass it runs twice, which does no harm."""
    try:
        loss: Any = arguments[0][0] if arguments[0] else None
        node = getattr(loss, "grad_fn", None)
        # Compiled autograd would put the hook into its graph.
        if node is None or getattr(_state.compiled_autograd, "compiled_autograd_enabled", False):
            return
        if loss._backward_hooks is not None:
            node.register_prehook(_queue)
            return
        # As `Tensor.register_hook` does, without the handle that takes most of its time.
        loss._backward_hooks = _QUEUE
        node._register_hook_dict(loss)
        loss._backward_hooks = None
    except Exception as error:
        say_failed("backward", error)


def hook_compiled_autograd(module: Any) -> None:
    _state.compiled_autograd = module


def hook(torch: Any) -> None:
    tracing = Compiler.tracing

    def wrapping(original: Any) -> Any:
        def run_backward(*args: Any, **kwargs: Any) -> Any:
            # `autograd.grad` comes this way too. It trains nothing, and the compiler calls it.
            if tracing() or not kwargs.get("accumulate_grad"):
                return original(*args, **kwargs)
            timeline = training.timeline
            nested = timeline.in_backward
            if routine.optimizer and not training.mid_step:
                training.mid_step = True
            elif not nested:
                training.backward()
            if _state.reduces:
                _expect_wait(args)
            timeline.in_backward = True
            try:
                return original(*args, **kwargs)
            finally:
                timeline.in_backward = nested
                if _state.waiting:
                    ledger = timeline.ledger
                    if ledger.plain:
                        ledger.seconds["communication"] += monotonic() - ledger.since
                        timeline.entered, ledger.phase = (), "compute"
                    else:
                        timeline.leave(_state.waiting)
                    _state.waiting = None

        return run_backward

    _state.queue_callback = torch.autograd.Variable._execution_engine.queue_callback
    wrap(torch.autograd, "_engine_run_backward", wrapping)


def _reduces(*_: Any) -> None:
    _state.reduces = True


def hook_ddp(module: Any) -> None:
    wrap(module, "DistributedDataParallel._ddp_init_helper", followed_by(_reduces))
    # With buffers, as in batch normalization, the ranks first meet before the forward pass.
    time_as("communication", "DistributedDataParallel._distributed_broadcast_coalesced")(module)


def hook_fsdp1(module: Any) -> None:
    wrap(module, "_init_streams", followed_by(_reduces))
    time_as("communication", "_pre_forward_unshard", "_pre_backward_hook")(module)


def hook_fsdp2(module: Any) -> None:
    wrap(module, "FSDPParamGroup.lazy_init", followed_by(_reduces))
    time_as("communication", "FSDPParamGroup.wait_for_unshard", "FSDPParamGroup.post_backward")(module)
