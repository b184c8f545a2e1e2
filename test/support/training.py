"""Runs the scripts in examples/train."""

import os
import subprocess
import sys

from support.data import REPOSITORY


def run_script(name, *arguments):
    paths = os.pathsep.join(filter(None, [str(REPOSITORY), os.environ.get("PYTHONPATH")]))
    return subprocess.run(
        [sys.executable, str(REPOSITORY / "examples" / "train" / name), *map(str, arguments)],
        env=dict(os.environ, PYTHONPATH=paths, OMP_NUM_THREADS="1"),
        capture_output=True,
        text=True,
    )


def make_scenes(folder, count):
    result = run_script("make_scenes.py", folder, "--scenes", count)
    assert result.returncode == 0, result.stderr
    return folder
