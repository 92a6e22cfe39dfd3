"""The pretend card's memory. It counts tensors alone: no workspaces, and no fragmentation."""

import weakref

import torch


class Allocator:
    """With `spills`, as on Windows, only the process's own `share` makes an allocation fail."""

    def __init__(self, total, taken_by_others, spills):
        self.total, self._own, self._spills = total, total - taken_by_others, spills
        self.share, self.used, self.peak, self.has_spilled = 1.0, 0, 0, False

    @property
    def free(self):
        return max(self._own - self.used, 0)

    def allocate(self, storage):
        needed = self.used + (size := storage.nbytes())
        is_over_its_share = self.share < 1 and needed > self.share * self.total
        if is_over_its_share or (needed > self._own and not self._spills):
            raise torch.OutOfMemoryError(f"The card is out of memory. Tried to allocate {size} B.")
        self.has_spilled |= needed > self._own
        self.used, self.peak = needed, max(self.peak, needed)
        weakref.finalize(storage, self._release, size)

    def reset_peak(self):
        self.peak = self.used

    def _release(self, size):
        self.used -= size
