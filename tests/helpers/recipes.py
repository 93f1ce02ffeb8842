"""Running the recipes' shell scripts."""

import os
import subprocess
import sys
from pathlib import Path

from tests.helpers.paths import ROOT

STEPS = ROOT / "recipes"


def shell(*command):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return subprocess.run(
        ["bash", *map(str, command)], env={**os.environ, "PATH": path}, capture_output=True, text=True
    )
