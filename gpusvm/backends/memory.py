"""How much host memory this process can really take."""

from pathlib import Path

import psutil

# A container's limit, its use, and the statistic for the part of that use which the kernel can drop.
_CONTROL_GROUPS = (
    (Path("/sys/fs/cgroup"), "memory.max", "memory.current", "inactive_file"),
    (Path("/sys/fs/cgroup/memory"), "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def host_memory() -> int:
    """Bytes available now: the machine's, or the container's where that is less."""
    available = int(psutil.virtual_memory().available)
    for folder, limit_file, use_file, droppable in _CONTROL_GROUPS:
        try:
            limit = int((folder / limit_file).read_text())
            used = int((folder / use_file).read_text())
            statistics = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
        except (OSError, ValueError):  # no such controller, or a limit of "max"
            continue
        available = min(available, limit - used + int(statistics.get(droppable, 0)))
    return max(available, 0)
