"""Most steps are like the last. In those the hooks only time the waits and add up the samples.

The job's own work pushes the probe out of the CPU's caches, so each Python call in a step costs microseconds, and
each line most of one.
"""


class Routine:
    """`optimizer` is the `id` of the last step's only one, or 0 while there is no routine.

    The first `batches` of `iterator` are known to hold `samples` each and no tokens. `fetched` is this step's sum of
    those, and `looked` says that it had other batches, which were measured.
    """

    __slots__ = ("batches", "fetched", "iterator", "looked", "optimizer", "samples")

    def reset(self) -> None:
        self.optimizer = self.iterator = self.batches = self.samples = self.fetched = 0
        self.looked = False


routine = Routine()
