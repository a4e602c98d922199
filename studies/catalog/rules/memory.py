"""How much memory a piece of work takes, within a process that has done other work."""

import ctypes
import gc
import platform
import threading
from typing import Self

import psutil

SAMPLING_SECONDS = 0.02


class MemoryWatch:
    """After its `with` block, `rise` is how far resident memory rose within it, in bytes."""

    def __enter__(self) -> Self:
        gc.collect()
        if platform.libc_ver()[0] == "glibc":  # It holds on to freed memory, whose reuse would go unseen.
            ctypes.CDLL(None).malloc_trim(0)
        self._process, self._over = psutil.Process(), threading.Event()
        self._start, self.rise = self._process.memory_info().rss, 0
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()
        return self

    def __exit__(self, *fault: object) -> None:
        self._over.set()
        self._watcher.join()

    def _watch(self) -> None:
        is_over = False
        while not is_over:
            is_over = self._over.wait(SAMPLING_SECONDS)
            self.rise = max(self.rise, self._process.memory_info().rss - self._start)
