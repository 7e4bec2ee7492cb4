"""Carry batches to a GPU and their results back, while it works on others."""

from collections.abc import Callable
from threading import Lock

import torch
from torch import Tensor


class Conveyor:
    """`work` as a function between tensors on the host. Call it from several threads at once.

    `work` must only queue kernels: whatever waits for the GPU would leave it idle between batches.
    """

    def __init__(self, work: Callable[[Tensor], Tensor]) -> None:
        self._work = work
        self._side = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        self._queueing = Lock()

    def __call__(self, batch: Tensor) -> Tensor:
        pinned = batch.pin_memory()
        with torch.cuda.stream(self._side):
            arriving = pinned.to("cuda", non_blocking=True)
            arrived = self._side.record_event()
        main = torch.cuda.current_stream()
        # Its memory belongs to the side stream, which must not reuse it until the main one is done.
        arriving.record_stream(main)
        # One batch's kernels at a time, so that the GPU holds one batch's activations.
        with self._queueing:
            main.wait_event(arrived)
            result = self._work(arriving).to("cpu", non_blocking=True)
            # A blocking event lets this thread sleep, where another would spin on a reader's core.
            back = main.record_event(torch.cuda.Event(blocking=True))  # type: ignore[no-untyped-call]
        back.synchronize()
        # The result is pinned too, and pinned memory is slow to come by unless it is given back.
        return result.clone()
