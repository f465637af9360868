"""Two Dask worker processes on loopback give the local result."""

import os
import signal
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
import pytest
from pandas.testing import assert_frame_equal
from typer.testing import CliRunner

import bayesjax as bj
from bayesjax.cli.app import app
from tests.support.data import quietly

distributed = pytest.importorskip("distributed")
dd = pytest.importorskip("dask.dataframe")


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def assert_same(fit, local):
    assert_frame_equal(fit.summary(), local.summary(), rtol=1e-9, atol=1e-9, check_dtype=False)
    assert fit.rows == local.rows


def test_a_frame_with_a_late_level_and_an_empty_partition(client, shops):
    shops.loc[110:, "kind"] = "amber"
    frame = dd.from_pandas(shops, npartitions=6)
    frame, shops = frame[frame.day > "2024-03-15"], shops[shops.day > "2024-03-15"]
    formula = "sales ~ kind + ns(price, 2) + scale(units)"
    assert_same(*(bj.fit_table(formula, data, by="shop") for data in (frame, shops)))


def test_whole_groups_go_to_the_workers_for_another_family(client, shops):
    """The workers have a hash seed of their own, and share this process's compiled programs."""
    options = {"by": "shop", "family": "bernoulli", "method": bj.Laplace()}
    options["prior"] = bj.Independent(dist.Normal(1, 20))
    tables = dd.from_pandas(shops, npartitions=3), shops
    assert_same(*(quietly(bj.fit_table, "I(sales > 800) ~ price", d, **options) for d in tables))


def test_the_command_takes_a_scheduler(client, shops, tmp_path):
    shops.to_parquet(tmp_path / "data", partition_cols=["kind"])
    words = ["fit", str(tmp_path / "data"), "-f", "sales ~ price + kind", "--by", "shop"]
    words += ["--scheduler", client.scheduler.address, "--save", str(tmp_path / "fit.bjx")]
    with distributed.get_task_stream(client) as tasks:
        assert CliRunner().invoke(app, words, catch_exceptions=False).exit_code == 0
    assert tasks.data
    assert_same(bj.load(tmp_path / "fit.bjx"), bj.fit_table("sales ~ price + kind", shops, "shop"))


def test_a_worker_killed_part_way_loses_no_row_and_counts_none_twice(client, shops, tmp_path):
    marker = str(tmp_path / "killed")

    def fatal(x):
        """Ends the worker that first meets the last partition's rows."""
        if np.any(x == 119) and not Path(marker).exists():
            Path(marker).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return x

    shops["number"] = np.arange(120)
    call = {"formula": "sales ~ price + f(number)", "by": "shop"}
    before = set(client.run(os.getpid).values())
    fit = bj.fit_table(data=dd.from_pandas(shops, npartitions=8), functions={"f": fatal}, **call)
    assert before - set(client.run(os.getpid).values())
    assert_same(fit, bj.fit_table(data=shops, functions={"f": lambda x: x}, **call))
