"""Detection of cgroup and Slurm limits, on a simulated machine with 64 CPUs and 256 GiB of memory."""

import os
from dataclasses import dataclass, field
from types import SimpleNamespace

import psutil
import pytest

from imgcompress.utils import resources

GIB = 2**30
SYSTEM_CPU_COUNT = 64
SYSTEM_MEMORY_BYTES = 256 * GIB
CGROUP_V1_MEMBERSHIPS = "4:memory:/job\n3:cpu,cpuacct:/job\n"


@dataclass
class ResourceCase:
    memberships: str = ""  # The contents of /proc/self/cgroup.
    cgroup_files: dict = field(default_factory=dict)
    environment: dict = field(default_factory=dict)
    expected_cpu_count: int = SYSTEM_CPU_COUNT
    expected_memory_bytes: int = SYSTEM_MEMORY_BYTES


CASES = {
    "no-cgroups": ResourceCase(),
    "cgroup-v2-unlimited": ResourceCase("0::/\n", {"cpu.max": "max 100000", "memory.max": "max"}),
    "cgroup-v2-container": ResourceCase(
        "0::/\n",
        {"cpu.max": "250000 100000", "memory.max": 4 * GIB, "memory.stat": f"anon {GIB}\nfile {2 * GIB}"},
        expected_cpu_count=3,
        expected_memory_bytes=3 * GIB,
    ),
    "cgroup-v2-ancestor-limit": ResourceCase(
        "0::/parent/child\n",
        {"parent/cpu.max": "50000 100000", "parent/memory.high": 2 * GIB},
        expected_cpu_count=1,
        expected_memory_bytes=2 * GIB,
    ),
    "cgroup-v1": ResourceCase(
        CGROUP_V1_MEMBERSHIPS,
        {"cpu/cpu.cfs_quota_us": 400000, "cpu/cpu.cfs_period_us": 100000, "memory/job/memory.limit_in_bytes": 8 * GIB},
        expected_cpu_count=4,
        expected_memory_bytes=8 * GIB,
    ),
    "cgroup-v1-unlimited": ResourceCase(
        CGROUP_V1_MEMBERSHIPS, {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}
    ),
    "slurm-memory-per-cpu": ResourceCase(
        environment={"SLURM_CPUS_PER_TASK": "4", "SLURM_MEM_PER_CPU": "2048"},
        expected_cpu_count=4,
        expected_memory_bytes=8 * GIB,
    ),
    "slurm-memory-per-node": ResourceCase(
        environment={"SLURM_CPUS_ON_NODE": "6", "SLURM_MEM_PER_NODE": "1024"},
        expected_cpu_count=6,
        expected_memory_bytes=GIB,
    ),
    "slurm-unlimited-memory": ResourceCase(environment={"SLURM_MEM_PER_NODE": "0"}),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_resources_respect_cgroup_and_slurm_limits(tmp_path, monkeypatch, request, case):
    for relative_path, content in {"memberships": case.memberships, **case.cgroup_files}.items():
        path = tmp_path / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(content))
    monkeypatch.setattr(resources, "_PROC_CGROUP_PATH", tmp_path / "memberships")
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(os, "environ", dict(case.environment))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(SYSTEM_CPU_COUNT), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=SYSTEM_MEMORY_BYTES))
    resources._read_cgroup_cpu_quotas.cache_clear()
    request.addfinalizer(resources._read_cgroup_cpu_quotas.cache_clear)

    assert resources.get_cpu_count() == case.expected_cpu_count
    assert resources.get_available_memory() == case.expected_memory_bytes
