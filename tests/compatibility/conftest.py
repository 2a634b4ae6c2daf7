import subprocess
import sys

import pytest

from tests.support import ROOT

RELEASED = "fad867a"


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """A folder with the released commit installed in it. Its dependencies are this environment's."""
    folder = tmp_path_factory.mktemp("released")
    try:
        archive = ["git", "archive", "--output", folder / "source.tar", "--prefix", "source/", RELEASED]
        subprocess.run(archive, cwd=ROOT, check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"The released commit {RELEASED} is not in this clone. Get it with: git fetch --unshallow")
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", folder / "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, folder / "source.tar"], check=True)
    return folder / "site"
