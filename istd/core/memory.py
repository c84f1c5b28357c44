"""The allocator's settings."""

import ctypes
import os
import sys

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h


def reuse_freed_memory() -> None:
    """Stop glibc from handing large arrays back to the kernel, which must clear them again for the next frame or step.

    It holds for the whole process, so commands and workers call it and the library does not.
    """
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        for option, value in ((M_TRIM_THRESHOLD, 1 << 30), (M_MMAP_THRESHOLD, 1 << 27), (M_ARENA_MAX, 1)):
            mallopt(option, value)


def restart_without_thread_cache() -> None:
    """Run this process's command again in its place, with a setting that glibc reads only at the start.

    Aligning a tensor leaves a sliver of memory beside it. Held in the cache, slivers keep freed tensors from being
    joined and used again, which costs a large network a fifth of its memory.
    """
    if sys.platform == "linux" and "GLIBC_TUNABLES" not in os.environ:
        tunables = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | tunables)
