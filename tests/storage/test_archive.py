"""Saved fits: they come back whole, from every format, or fail with a clear error."""

import dataclasses
import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayesjax as bj
from bayesjax.storage import archive
from bayesjax.storage.schema import CLASSES, SCHEMA, VERSION
from tests.storage.kinds import FORMATS, KINDS, TABLE, W, X, Y, kinds_of, readings
from tests.support.data import quietly

REGRESSION_ONLY = {"family", "uses", "data", "own_prior", "learnt", "remainder", "seed"}


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "fit.bjx"
    KINDS["conjugate"]().save(path)
    return path


@pytest.mark.parametrize(
    ("kind", "version"),
    sorted((kind, version) for version in range(1, VERSION + 1) for kind in kinds_of(version)),
)
def test_every_format_opens_whole_and_saves_again(kind, version, tmp_path):
    folder = FORMATS / str(version)
    old = bj.load(folder / f"{kind}.bjx")
    found = quietly(readings, old)
    expected, same = np.load(folder / "readings.npz")[kind], len(found)
    if kind in ("pooled", "table-pooled", "proportion"):
        same = len(quietly(readings, old, False))  # an update learns the population afresh
    assert_allclose(found[:same], expected[:same], rtol=1e-6, atol=1e-9)
    assert_allclose(found[same:], expected[same:], rtol=0.03, atol=0.003)
    old.save(tmp_path / "again.bjx")
    assert_array_equal(quietly(readings, bj.load(tmp_path / "again.bjx")), found)


@pytest.mark.parametrize("kind", ["conjugate", "zellner", "quadrature", "laplace", "mcmc"])
def test_a_new_fit_comes_back_bit_for_bit(kind, tmp_path):
    post = quietly(KINDS[kind])
    post.save(tmp_path / "fit.bjx")
    loaded = bj.load(tmp_path / "fit.bjx")
    assert jax.tree.structure(loaded) == jax.tree.structure(post)
    jax.tree.map(assert_array_equal, loaded, post)
    assert_array_equal(readings(loaded), readings(post))


def test_a_new_process_finds_the_class_of_every_kind():
    files = sorted(FORMATS.glob(f"{VERSION}/*.bjx"))
    script = "import sys, bayesjax as bj; print(len(list(map(bj.load, sys.argv[1:]))))"
    assert int(subprocess.check_output([sys.executable, "-c", script, *files])) == len(
        kinds_of(VERSION)
    )


def test_a_loaded_fit_updates_only_where_the_maths_allows(file):
    twice = KINDS["conjugate"]().update(X, Y, weights=W)
    assert_array_equal(bj.load(file).update(X, Y, weights=W).coef.sd, twice.coef.sd)
    for kind, rows in {"svi": (X, Y), "table-pooled-logistic": (TABLE,)}.items():
        with pytest.raises(ValueError, match="only an Exact fit can be updated"):
            bj.load(FORMATS / "1" / f"{kind}.bjx").update(*rows)


def test_a_sampler_s_fit_from_before_it_had_an_evidence_can_be_retried():
    old = bj.load(FORMATS / "1" / "mcmc.bjx")
    flagged = dataclasses.replace(old, status=old.status + np.int32([0, 0, 11, 0]))
    assert flagged.retry(X, Y, weights=W).ok.all()
    with pytest.raises(ValueError, match="without its evidence"):
        _ = old.log_evidence


def test_a_shared_design_is_stored_once_and_jax_arrays_come_back_as_numpy(file):
    bj.fit(X[0], np.tile(Y, (500, 1))).save(file)
    assert file.stat().st_size < 2000 * 8 * 4 * 3  # what the design's factors alone would take
    bj.fit(jnp.asarray(X), Y).save(file)
    assert (type(mean := bj.load(file).coef.mean), mean.dtype) == (np.ndarray, np.float32)


def test_the_caller_s_code_is_not_saved(file):
    own = {"log": np.tanh}  # which must not quietly become the built-in
    fit = bj.fit_table("y ~ log(w)", TABLE, functions=own)
    fit.save(file)
    assert bj.load(file).summary().equals(fit.summary())
    with pytest.raises(ValueError, match="functions="):
        bj.load(file).predict(TABLE)
    assert bj.load(file, functions=own).predict(TABLE).equals(fit.predict(TABLE))
    archive.save(bj.SVI(optimizer=optax.adam(0.1)), file)
    with pytest.raises(ValueError, match="optimizer"):
        bj.load(file).chosen_optimizer()


@pytest.mark.parametrize(
    "sigma",
    [
        dist.LogNormal(0.5, 2.0),
        dist.InverseGamma(2.0, 3.0),
        dist.HalfCauchy(np.array([1.0, 2.0])),
        dist.Uniform(0.5, 3.0),
        dist.TruncatedNormal(1.0, 2.0, low=0.1),
    ],
    ids=lambda d: type(d).__name__,
)
def test_distributions_come_back(sigma, file):
    prior = bj.Independent(dist.StudentT(3.0, np.arange(3.0), 2.0), sigma).bind(3)[0]
    archive.save(prior, file)
    assert jax.tree.all(jax.tree.map(np.allclose, bj.load(file), prior))


def test_damage_anywhere_is_an_error_or_changes_nothing(file):
    whole, expected = file.read_bytes(), jax.tree.leaves(bj.load(file))
    cut = [whole[:length] for length in (0, 10, len(whole) // 2, len(whole) - 30)]
    flipped = [whole[:i] + bytes([whole[i] ^ 4]) + whole[i + 1 :] for i in range(0, len(whole), 13)]
    refused = 0
    for damaged in cut + flipped:
        file.write_bytes(damaged)
        try:
            leaves = jax.tree.leaves(bj.load(file))
        except bj.LoadError as error:
            refused += "damaged" in str(error)
        else:  # a ZIP has bytes that no reader uses
            jax.tree.map(assert_array_equal, leaves, expected)
    assert refused > 0.7 * len(flipped)


def rewrite(file, result=None, version=VERSION, **members):
    with zipfile.ZipFile(file, "w") as out:
        out.writestr(
            "fit.json", json.dumps({"format": "bayesjax", "version": version, "result": result})
        )
        for name, content in members.items():
            out.writestr(f"{name}.npy", content)


def test_the_schema_holds_every_field_of_its_classes_and_is_documented():
    bj.load(FORMATS / str(VERSION) / "table.bjx")  # which imports them all
    page = (Path(__file__).parents[2] / "docs" / "file-format.md").read_text(encoding="utf-8")
    for kind, (cls, attributes) in CLASSES.items():
        unused = REGRESSION_ONLY if kind == "model_posterior" else set()
        assert set(attributes.values()) == {f.name for f in dataclasses.fields(cls)} - unused, kind
    for kind, fields in SCHEMA.items():
        (row,) = (
            line
            for line in page.splitlines()
            if line.startswith("| `") and f"`{kind}`" in line.split("|")[1]
        )
        assert [field for field in fields.split() if f"`{field}`" not in row] == [], kind


def test_a_family_that_is_not_defined_is_named(file):
    for settings, name in (({}, "zeta"), ({"shape": 2}, "gamma")):
        rewrite(
            file, {"record": "family", "fields": {"name": name, "settings": {"dict": settings}}}
        )
        with pytest.raises(bj.LoadError, match=f"family '{name}'.*Import"):
            bj.load(file)


def test_a_newer_file_says_so(file):
    rewrite(file, version=VERSION + 1)
    with pytest.raises(bj.LoadError, match="Upgrade"):
        bj.load(file)


def test_a_file_can_name_no_code(file):
    pickled = io.BytesIO()
    np.save(pickled, np.array([print], object))
    for result in (
        {"record": "Popen", "fields": {}},
        {"distribution": "constraints", "arguments": {}, "shape": []},
        {"array": "a.npy", "shape": [1]},
    ):
        rewrite(file, result, a=pickled.getvalue())
        with pytest.raises(bj.LoadError):
            bj.load(file)


def test_a_full_disk_leaves_the_old_file(file, monkeypatch):
    def full(array, stream):
        stream.write(b"half")
        raise OSError(28, "No space left on device")

    before = file.read_bytes()
    monkeypatch.setattr(archive, "write_array", full)
    with pytest.raises(OSError, match="No space"):
        bj.ols(X, Y).save(file)
    assert file.read_bytes() == before
    assert list(file.parent.iterdir()) == [file]
