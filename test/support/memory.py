"""How much memory a process holds."""

import os
import re
import shutil
import subprocess
from pathlib import Path


def resident_bytes(pid="self"):
    """Its own pages. DDS's shared memory has a fixed size, and is touched bit by bit."""
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(re.search(r"RssAnon:\s+(\d+)", status)[1])


def gpu_bytes(gpu):
    """This process's own. A Jetson or a container may tell only the whole device's."""
    if shutil.which("nvidia-smi"):
        query = ["--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
        listed = subprocess.run(["nvidia-smi", *query], capture_output=True, text=True).stdout
        if own := re.search(rf"^{os.getpid()}, (\d+)$", listed, re.MULTILINE):
            return int(own[1]) << 20
    with gpu.current():
        return gpu.memory_used()


def stays_level(name, samples):
    """Print how memory went, and tell whether it stayed within 2% of the first sample."""
    first, most = samples[0], max(samples)
    print(
        f"{name}: {first / 2**20:.1f} MiB after warm-up, at most {most / 2**20:.1f} "
        f"({100 * (most / first - 1):+.2f}%), and {samples[-1] / 2**20:.1f} at the end",
        flush=True,
    )
    return most <= 1.02 * first
