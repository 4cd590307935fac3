"""Refusing, before it starts, a request that cannot fit in memory."""

from contextlib import suppress
from pathlib import Path

lazy import psutil

_SURELY_FREE = 64 << 20
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class TooLargeError(MemoryError, ValueError):
    """A request needs more memory than there is."""


def available() -> int:
    """The bytes that this process can still take, within its own and its container's limits."""
    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available]
    if hasattr(process, "rlimit") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        room.append(limit - used.vms)
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # There is no container, or its limit is "max".
            room.append(int(Path(path).read_text()) - (used.rss - used.shared))
    return max(0, min(room))


def require_memory(n_bytes: float, subject: str, advice: str) -> None:
    if n_bytes > _SURELY_FREE and n_bytes > (room := available()):
        raise TooLargeError(
            f"{subject} would take about {n_bytes / 1e9:,.2f} GB of memory, and "
            f"{room / 1e9:,.2f} GB is available. {advice}"
        )
