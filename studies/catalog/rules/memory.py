"""How much memory a piece of work takes, within a process that has done other work."""

import ctypes
import gc
import platform
import threading
from typing import Self

import psutil
import torch

SAMPLING_SECONDS = 0.02


class MemoryWatch:
    """After its `with` block, `rise` is how far resident memory rose within it, in bytes.

    With a CUDA `device`, the rise of the tensors there is added.
    """

    def __init__(self, device: torch.device | None = None) -> None:
        self._gpu = device if device and device.type == "cuda" else None

    def __enter__(self) -> Self:
        gc.collect()
        if platform.libc_ver()[0] == "glibc":  # It holds on to freed memory, whose reuse would go unseen.
            ctypes.CDLL(None).malloc_trim(0)
        if self._gpu:
            torch.cuda.reset_peak_memory_stats(self._gpu)
            self._start_on_gpu = torch.cuda.memory_allocated(self._gpu)
        self._process, self._over = psutil.Process(), threading.Event()
        self._start, self.rise = self._process.memory_info().rss, 0
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()
        return self

    def __exit__(self, *fault: object) -> None:
        self._over.set()
        self._watcher.join()
        if self._gpu:
            self.rise += torch.cuda.max_memory_allocated(self._gpu) - self._start_on_gpu

    def _watch(self) -> None:
        is_over = False
        while not is_over:
            is_over = self._over.wait(SAMPLING_SECONDS)
            self.rise = max(self.rise, self._process.memory_info().rss - self._start)
