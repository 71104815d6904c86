"""Finds the programs that scripts/get-test-tools provides."""

import atexit
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TARGETS = ROOT / "tests" / "targets"
TOOLS = Path(os.environ.get("MEMTOP_TEST_TOOLS", Path.home() / ".cache" / "memtop-tests"))
NODE_VERSIONS = ("system", "18", "22", "24", "26")
MEMTOP = (sys.executable, "-m", "memtop")


def require(available, what):
    """Skip for want of a tool, except in CI, where that would hide a gap."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not available")
    return available


def needs_huge_pages():
    setting = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    require(setting.exists() and "[never]" not in setting.read_text(), "transparent huge pages")


def program(name):
    return require(shutil.which(name), name)


def tool(relative_path):
    require((TOOLS / relative_path).exists(), relative_path)
    return TOOLS / relative_path


def node(version="system"):
    if version != "system":
        return tool(f"node-{version}/bin/node")
    return shutil.which("node") or node("22")


def sample_file(name):
    """A public sample from a `shared/samples` folder beside the checkout, if there is one."""
    path = ROOT.parent / "shared" / "samples" / name
    if not path.exists():
        pytest.skip(f"the public sample {name} is not part of the project")
    return path


@functools.cache
def compiled(source, *flags, compiler=None, suffix=""):
    """Build tests/targets/`source` once, and return the program or library."""
    folder = Path(tempfile.mkdtemp(prefix="memtop-target-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    folder.chmod(0o755)
    output = folder / (Path(source).stem + suffix)
    compiler = program(compiler or ("c++" if source.endswith(".cc") else "cc"))
    subprocess.run(
        [compiler, "-O2", TARGETS / source, "-o", output, "-pthread", *flags], check=True
    )
    return output


def run_memtop(*arguments, timeout=120, **options):
    options.setdefault("stdin", None if "input" in options else subprocess.DEVNULL)
    command = [*MEMTOP, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
