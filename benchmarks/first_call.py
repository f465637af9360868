"""One job's first call in this process, by stage: `python -m benchmarks.first_call JOB FOLDER`."""

import json
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

STAGES = {"jaxpr_trace": "tracing", "jaxpr_to_mlir_module": "lowering", "backend_compile": "xla"}
Job = Callable[[Any], Any]


def _groups(count: int, rows: int, scale: float) -> pd.DataFrame:
    count, rows, rng = round(count * scale + 0.01), round(rows * scale), np.random.default_rng(0)
    g, x = np.repeat(np.arange(count), rows), rng.normal(size=count * rows)
    eta = rng.normal(0.5, 0.4, count)[g] + rng.normal(0.5, 0.2, count)[g] * x
    responses = rng.normal(eta), rng.poisson(np.exp(eta)), rng.logistic(eta) > 0
    return pd.DataFrame(dict(zip(("g", "x", "y", "n", "yes"), (g, x, *responses), strict=True)))


def _arrays(scale: float, reference: Path) -> Job:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(round(10_000 * scale), round(50 * scale), 3))
    y = rng.normal(X @ [1.0, 2.0, -0.5])
    return lambda bj: (post := bj.fit(X, y), post.coef.mean, post.coef.interval(0.95))


def _gapminder(scale: float, reference: Path) -> Job:
    data = pd.read_csv(reference / "real" / "gapminder.csv")
    more = data[: round(len(data) * (scale - 1))]
    data = pd.concat([data, more.assign(country=more.country + " again")])
    return lambda bj: bj.fit_table("lifeExp ~ year", data, by="country").summary()


def _table(formula: str, shape: tuple[int, int], scale: float, _: Path, **model: Any) -> Job:
    data, pooled = _groups(*shape, scale), model.pop("pooled", False)
    return lambda bj: bj.fit_table(
        formula, data, prior=bj.Pooled() if pooled else None, **model
    ).summary()


def _logistic_arrays(scale: float, reference: Path) -> Job:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(round(20 * scale), round(300 * scale), 4))
    y = rng.logistic(X @ [0.3, 1.0, -0.5, 0.0]) > 0
    return lambda bj: bj.fit(X, y, family="bernoulli").coef.interval()


JOBS: dict[str, Callable[[float, Path], Job]] = {
    "arrays": _arrays,
    "gapminder": _gapminder,
    "poisson": partial(_table, "n ~ x", (5, 60), by="g", family="poisson"),
    "logistic": _logistic_arrays,
    "multilevel": partial(_table, "y ~ x + (1 + x | g)", (20, 10)),
    "multilevel-logistic": partial(_table, "yes ~ x + (1 | g)", (10, 20), family="bernoulli"),
    "pooled": partial(_table, "y ~ x", (20, 10), by="g", pooled=True),
    "many-poisson": partial(_table, "n ~ x", (1000, 60), by="g", family="poisson"),
}


def measured(job: Job) -> dict[str, float]:
    """The clock includes importing the package. A stage inside another counts for the outer."""
    spans: list[tuple[float, float, str]] = []

    def record(event: str, start: float, end: float, **details: Any) -> None:
        if stage := STAGES.get(event.rpartition("/")[2].removesuffix("_duration")):
            spans.append((start, end, stage))

    jax.monitoring.register_event_time_span_listener(record)
    start = time.perf_counter()
    import bayesjax

    with warnings.catch_warnings(action="ignore"):
        job(bayesjax)
    found = Counter(seconds=time.perf_counter() - start, programs=0)
    jax.monitoring.unregister_event_time_span_listener(record)
    reached = 0.0
    for start, end, stage in sorted(spans):
        found["programs"] += stage == "xla"
        found[stage] += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return dict(found)


if __name__ == "__main__":
    make, reference = JOBS[sys.argv[1]], Path(sys.argv[2])
    print(json.dumps([measured(make(scale, reference)) for scale in (1, 1.1)]))
