"""Finding the programs that scripts/test-tools installs."""

import shutil
import sys
from pathlib import Path

import pytest


def program(name, package):
    """Its path. The test is skipped where there is none."""
    found = shutil.which(name) or shutil.which(name, path=Path(sys.prefix) / "tools" / "bin")
    if found is None:
        pytest.skip(f"This needs {name} on PATH. scripts/test-tools installs {package} where it can.")
    return found
