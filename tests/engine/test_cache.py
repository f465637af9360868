"""Programs on disk: they give the same answer, and no state of the folder costs more than time."""

import json
import os
import subprocess
import sys
from functools import partial, wraps

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtri

import bayesjax as bj
from bayesjax.engine import cache
from bayesjax.engine.keys import to_normal
from bayesjax.engine.mapping import map_problems
from bayesjax.routes.importance import Points

SHARES = np.array([0.2, 0.7])
FIT = """
import json, jax, bayesjax as bj
events = []
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
post = bj.fit([[1, 0], [1, 1], [1, 2]], [1, 3, 2], bj.Conjugate(0, 1, 1, 1))
bj.fit([[1, 0], [1, 1], [1, 2]], [30, 20, 40], family="poisson")  # with a far tail
print(json.dumps([post.coef.sd.tolist(), sum("backend_compile" in name for name in events)]))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path))
    return tmp_path / "compiled"


@pytest.fixture
def compiles(compilations):
    """Run one small program as a new process would, and say whether XLA was needed."""

    def run():
        before = len(compilations)
        with jax.make_user_context()(object()):  # which empties JAX's caches for the block
            found = map_problems(to_normal, (), SHARES, dtype=float)
        assert_allclose(found, ndtri(SHARES))
        return len(compilations) > before

    return run


def test_a_second_process_compiles_nothing_even_beside_the_cache_of_jax(tmp_path):
    def run(name):
        env = {
            "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"),
            cache.VARIABLE: str(tmp_path / name),
        }
        env["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        return json.loads(
            subprocess.check_output([sys.executable, "-c", FIT], env=os.environ | env)
        )

    (sd, first), _, (same, second) = run("other"), run("ours"), run("ours")
    assert (first > 0, second) == (True, 0)
    assert_array_equal(same, sd)


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "another's"])
def test_a_damaged_entry_is_made_again(folder, compiles, damage):
    assert compiles() and not compiles()
    (file,) = folder.iterdir()
    whole, middle = file.read_bytes(), file.stat().st_size // 2
    if damage == "another's":
        map_problems(to_normal, (), np.eye(3), dtype=np.float32)
        whole = next(other for other in folder.iterdir() if other != file).read_bytes()
    flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
    file.write_bytes({"empty": b"", "cut": whole[:middle], "flipped": flipped}.get(damage, whole))
    assert compiles() and not compiles()


def test_a_folder_that_cannot_be_made_or_written_only_costs_time(folder, compiles, monkeypatch):
    folder.touch()
    assert compiles() and compiles()
    folder.unlink()

    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert compiles() and compiles() and not list(folder.iterdir())


@pytest.mark.skipif(os.name != "posix", reason="uses POSIX permissions")
def test_no_code_is_taken_from_a_folder_that_others_can_write(folder, compiles):
    assert compiles() and folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
    assert compiles()


def test_it_can_be_turned_off(folder, compiles, monkeypatch):
    monkeypatch.setenv(cache.VARIABLE, "")
    monkeypatch.chdir(folder.parent)
    assert compiles() and compiles() and not list(folder.parent.iterdir())


def test_the_entries_used_longest_ago_make_room(folder, compiles, monkeypatch):
    folder.mkdir(mode=0o700)
    for age, name in enumerate(["new.program", "old.program", "notes.txt"]):
        (folder / name).write_bytes(bytes(10**6))
        os.utime(folder / name, (1000 - age, 1000 - age))
    monkeypatch.setattr(cache, "MAX_BYTES", 15 * 10**5)
    assert compiles() and not compiles()
    assert {"new.program", "notes.txt"} == {f.name for f in folder.iterdir() if len(f.name) < 20}


def test_whatever_shapes_a_program_is_in_its_name(folder):
    trees = map(jax.tree.structure, [Points(256, True), Points(512, True), bj.Auto(), bj.Auto(512)])
    values = [1, 1.0, True, "1", (1,), [1], frozenset([1]), np.dtype("f4"), np.dtype("f8"), *trees]
    values += [to_normal, partial(to_normal, 1), partial(to_normal, 2)]
    names = set(map(cache.entry, values))
    with jax.threefry_partitionable(False):
        names.add(cache.entry(1))
    with jax.debug_nans(True):
        names.add(cache.entry(1))
    assert len(names) == len(values) + 2 and None not in names


def test_a_users_code_is_never_kept(folder):
    class Own(bj.Route, listed=False):
        pass

    disguised = wraps(to_normal)(lambda x: x)
    for code in (
        lambda x: x,
        disguised,
        Own(),
        bj.Custom(lambda *_: 0),
        bj.SVGD(kernel=lambda a, b: a @ b),
    ):
        assert cache.entry(jax.tree.structure(code) if isinstance(code, bj.Route) else code) is None
