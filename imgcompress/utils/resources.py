"""CPU count and memory that are available to this process, including the limits of cgroups and Slurm."""

import math
import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

_PROC_CGROUP_PATH = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_BYTES_PER_MEBIBYTE = 2**20


def get_cpu_count() -> int:
    """Return the minimum of the CPU affinity, the Slurm allocation and the cgroup CPU quotas."""
    cpu_limits = [_get_system_cpu_count(), _get_slurm_cpu_count(), *_read_cgroup_cpu_quotas()]
    return min(limit for limit in cpu_limits if limit > 0)


def get_available_memory() -> int:
    """Return the available memory in bytes. The page cache counts as available, because the kernel reclaims it."""
    import psutil

    memory_limits = [psutil.virtual_memory().available]
    slurm_memory_bytes = _get_slurm_memory_bytes()
    if slurm_memory_bytes > 0:
        memory_limits.append(slurm_memory_bytes)
    for cgroup in _find_cgroup_directories("memory"):
        used_bytes = _read_anonymous_memory_bytes(cgroup)
        cgroup_limits = _read_cgroup_limits(cgroup, "memory.max", "memory.high", "memory.limit_in_bytes")
        memory_limits += [limit - used_bytes for limit in cgroup_limits]
    return max(0, min(memory_limits))


def _get_system_cpu_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _get_environment_integer(name: str) -> int:
    """Return the value of an environment variable, or 0 if it is unset or is not a non-negative integer."""
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else 0


def _get_slurm_cpu_count() -> int:
    """Return the CPU count of the Slurm job, or 0 outside a job."""
    return _get_environment_integer("SLURM_CPUS_PER_TASK") or _get_environment_integer("SLURM_CPUS_ON_NODE")


def _get_slurm_memory_bytes() -> int:
    """Return the memory limit of the Slurm job, or 0 if there is none."""
    memory_mebibytes = _get_environment_integer("SLURM_MEM_PER_NODE")
    if memory_mebibytes == 0:
        memory_mebibytes = _get_environment_integer("SLURM_MEM_PER_CPU") * max(_get_slurm_cpu_count(), 1)
    return memory_mebibytes * _BYTES_PER_MEBIBYTE


@cache
def _read_cgroup_cpu_quotas() -> list[int]:
    """Return the quota of every cgroup that has one, rounded up to a CPU count."""
    cpu_counts = []
    for cgroup in _find_cgroup_directories("cpu"):
        quota_and_period = _read_cgroup_limits(cgroup, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(quota_and_period) == 2:
            quota, period = quota_and_period
            cpu_counts.append(math.ceil(quota / period))
    return cpu_counts


def _find_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the cgroups (v1 or v2) of this process and their ancestors. In a container, only the root exists."""
    membership_text = _read_optional_text(_PROC_CGROUP_PATH)
    memberships = re.findall(r"^\d+:(.*?):/(.*)", membership_text, re.MULTILINE)
    for controllers, cgroup_path in memberships:
        if not controllers:
            hierarchy_root = _CGROUP_ROOT  # The unified hierarchy of cgroup v2.
        elif controller in controllers.split(","):
            hierarchy_root = _CGROUP_ROOT / controller
        else:
            continue
        relative_path = Path(cgroup_path)
        for ancestor in (relative_path, *relative_path.parents):
            yield hierarchy_root / ancestor


def _read_anonymous_memory_bytes(cgroup: Path) -> int:
    statistics_text = _read_optional_text(cgroup / "memory.stat")
    match = re.search(r"^(?:anon|total_rss) (\d+)", statistics_text, re.MULTILINE)
    return int(match[1]) if match else 0


def _read_cgroup_limits(cgroup: Path, *file_names: str) -> list[int]:
    """Return the integers in the named files, skipping "max" and -1, which mean unlimited."""
    limits = []
    for file_name in file_names:
        tokens = _read_optional_text(cgroup / file_name).split()
        limits += [int(token) for token in tokens if token.isdecimal()]
    return limits


def _read_optional_text(path: Path) -> str:
    """Return the text of a file, or an empty string if it is unreadable."""
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
