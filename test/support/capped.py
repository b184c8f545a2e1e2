"""Runs Python in a child whose address space may grow only so far."""

import os
import resource
import subprocess
import sys
from pathlib import Path

_TESTS = Path(__file__).resolve().parents[1]


def cap_memory(spare_bytes):
    """Call it after the imports, whose share of the address space differs between machines."""
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + spare_bytes,) * 2)


def peak_resident_bytes():
    """getrusage would count the parent's peak too."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) << 10


def run_python(*arguments, timeout=None, cwd=None):
    paths = [str(_TESTS), str(_TESTS.parent), os.environ.get("PYTHONPATH", "")]
    environment = dict(os.environ, PYTHONPATH=os.pathsep.join(filter(None, paths)))
    # Each thread's stack and malloc arena would count against the cap.
    environment.update(MALLOC_ARENA_MAX="1", OPENCV_FOR_THREADS_NUM="1", OMP_NUM_THREADS="1")
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        errors="replace",
        env=environment,
        timeout=timeout,
        cwd=cwd,
    )
