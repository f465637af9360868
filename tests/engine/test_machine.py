"""Limits set from outside the process, forks, and the kernels' cache."""

import os
import subprocess
import sys

import pytest

import bayesjax as bj
from bayesjax.engine import machine
from tests.support.data import D_X, D_Y

LAYOUTS = {
    "version 2, nested": (
        "0::/slurm/job/step",
        {
            "slurm/job/memory.max": "1000000",
            "slurm/job/step/memory.max": "max",
            "slurm/memory.max": "3000000",
            "slurm/job/cpu.max": "50000 100000",
            "slurm/job/step/cpu.max": "max 100000",
        },
    ),
    "version 1, nested": (
        "5:memory:/job/step\n4:cpu,cpuacct:/job\n1:name=systemd:/other",
        {
            "memory/job/memory.limit_in_bytes": "1000000",
            "memory/job/step/memory.limit_in_bytes": "9223372036854771712",
            "cpu/job/cpu.cfs_quota_us": "100000",
            "cpu/job/cpu.cfs_period_us": "100000",
            "cpu/cpu.cfs_quota_us": "-1",
            "cpu/cpu.cfs_period_us": "100000",
        },
    ),
    "a container, whose group is its root": (
        "0::/host/path",
        {"memory.max": "1000000", "cpu.max": "100000 100000"},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_tightest_control_group_counts(layout, tmp_path, monkeypatch):
    membership, files = LAYOUTS[layout]
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    assert machine.total_memory.__wrapped__() == 1_000_000
    monkeypatch.setattr(machine, "_quota", machine._quota.__wrapped__)
    assert machine.cores() == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_told_to_use_spawn():
    bj.fit(D_X, D_Y)
    if (child := os.fork()) == 0:
        try:
            bj.fit(D_X, D_Y)
        except RuntimeError as error:
            os._exit(7 * ("spawn" in str(error)))
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


FORKING = """
import os, signal, sys, jax
if sys.argv[1] == "used":
    jax.numpy.ones(3).sum().block_until_ready()
if (child := os.fork()) == 0:
    signal.alarm(60)
    import bayesjax as bj
    try:
        bj.fit([[1, 0], [1, 1], [1, 2]], [1, 3, 2], bj.Conjugate(0, 1, 1, 1))
    except RuntimeError as error:
        os._exit(7 * ("spawn" in str(error)))
    os._exit(0)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
@pytest.mark.parametrize(("jax_was", "code"), [("used", 7), ("imported", 0)])
def test_a_fork_is_refused_just_if_its_parent_had_started_jax(jax_was, code):
    assert subprocess.run([sys.executable, "-Wignore", "-c", FORKING, jax_was]).returncode == code


HELPER = "from bayesjax.engine.compile import helper\n@helper\ndef part():\n    return {}\n"
KERNEL = """
from bayesjax.engine.compile import kernel
from part import part
@kernel
def whole():
    return part()
print(whole())
"""


def test_a_kernel_follows_its_helpers_and_needs_no_folder_to_write_in(tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)

    def run(value, **variables):
        (tmp_path / "part.py").write_text(HELPER.format(value))
        command = [sys.executable, "-B", tmp_path / "whole.py"]
        return int(subprocess.check_output(command, env=os.environ | variables))

    (tmp_path / "whole.py").write_text(KERNEL)
    (tmp_path / "__pycache__").write_text("a file, in which no one can make a folder")
    blocked = str(tmp_path / "__pycache__")
    assert run(1, HOME=blocked, XDG_CACHE_HOME=blocked, NUMBA_CACHE_DIR=blocked) == 1
    (tmp_path / "__pycache__").unlink()
    assert [run(2), run(3)] == [2, 3]
    assert list(tmp_path.glob("__pycache__/*.nbi"))
