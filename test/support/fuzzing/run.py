"""Runs the targets under a memory cap. A case depends only on its target's name and its number."""

import argparse
import faulthandler
import logging
import os
import random
import shutil
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

from support.capped import cap_memory, peak_resident_bytes
from support.fuzzing.targets import TARGETS
from trt_detector.core.errors import TrtDetectorError

SPARE_ADDRESSES = 3 << 30
MOST_GROWTH = 1 << 30  # A picture at the size limit takes nearly this while it is decoded.
MOST_CPU_SECONDS = 10
HANG_SECONDS = 120
LONGEST_MESSAGE = 2000


def try_case(name, number, folder):
    """Return "accepted" or "refused", or raise what went wrong."""
    start, peak = time.process_time(), peak_resident_bytes()
    try:
        TARGETS[name](random.Random(f"{name} {number}"), folder)
        message = None
    except TrtDetectorError as error:
        message = str(error)
    assert time.process_time() - start < MOST_CPU_SECONDS, "too slow"
    assert peak_resident_bytes() - peak < MOST_GROWTH, "too much memory"
    if message is None:
        return "accepted"
    assert 0 < len(message) < LONGEST_MESSAGE, f"a message of {len(message)} characters"
    assert "\n" not in message, f"several lines: {message!r}"
    assert "bad_alloc" not in message, "only the cap stopped it"
    return "refused"


def fuzz(name, numbers, seconds, scratch):
    """Print each kind of fault once, and keep its input. Return whether there was none."""
    counts, seen = {"accepted": 0, "refused": 0, "faults": 0}, set()
    deadline = time.monotonic() + seconds
    for number in numbers:
        if time.monotonic() > deadline:
            break
        folder = scratch / f"{name}-{number}"  # After a crash, it is still there.
        folder.mkdir()
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True, file=sys.__stderr__)
        try:
            counts[try_case(name, number, folder)] += 1
        except Exception as error:
            counts["faults"] += 1
            place = traceback.extract_tb(error.__traceback__)[-1]
            if (kind := (type(error), place.filename, place.lineno)) not in seen:
                seen.add(kind)
                print(f"FAULT in {folder}: {error!r:.300} at {place.filename}:{place.lineno}")
                continue
        shutil.rmtree(folder)
    faulthandler.cancel_dump_traceback_later()
    print(f"{name}:", ", ".join(f"{count} {word}" for word, count in counts.items()), flush=True)
    return not counts["faults"]


def main():
    parser = argparse.ArgumentParser(description="Give damaged input to each of our parsers.")
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("--cases", type=int, default=20_000, help="for each target")
    parser.add_argument("--first", type=int, default=0, help="the first case's number")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="for each target")
    arguments = parser.parse_args()
    for name in set(arguments.targets) - set(TARGETS):
        parser.error(f"there is no target {name}")
    logging.disable(logging.WARNING)
    warnings.simplefilter("error", RuntimeWarning)  # such as an overflow to infinity
    faulthandler.enable()
    scratch = Path(tempfile.mkdtemp(prefix="fuzz-"))
    print(f"The inputs of faults stay in {scratch}.", flush=True)
    cap_memory(SPARE_ADDRESSES)
    numbers = range(arguments.first, arguments.first + arguments.cases)
    passed = [
        fuzz(name, numbers, arguments.seconds, scratch) for name in arguments.targets or TARGETS
    ]
    if all(passed):
        os.rmdir(scratch)
    return 0 if all(passed) else 1


if __name__ == "__main__":
    raise SystemExit(main())
