"""A release's own code, from this clone's history, for tests and benchmarks."""

import os
import subprocess
import tarfile
from io import BytesIO
from pathlib import Path

FIRST, LAST = "f9c2cd7", "cdce750"
ROOT = Path(__file__).parent.parent


def environment_of_release(folder, commit=FIRST):
    """In it, Python imports the release. This raises where there is no git, or no history."""
    command = ["git", "-C", ROOT, "archive", commit, "src"]
    archive = subprocess.run(command, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return os.environ | {"PYTHONPATH": str(Path(folder) / "src")}
