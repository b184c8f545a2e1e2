"""How much memory a process holds."""

import re
from pathlib import Path


def resident_bytes(pid="self"):
    """Its own pages. DDS's shared memory has a fixed size, and is touched bit by bit."""
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(re.search(r"RssAnon:\s+(\d+)", status)[1])
