"""The batches and the budgets that the sweep runs."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import numpyro.distributions as dist

import bayesjax as bj
from bayesjax.report.routes import named_routes
from benchmarks import problems

COMPARED = (
    *("exact", "auto", "laplace", "mcmc", "hmc", "nuts"),
    *("svi_mean_field", "svi_full_rank", "svgd", "svgd_textbook"),
)


@dataclass(frozen=True)
class Batch:
    family: str = "gaussian"
    problems: int = 32
    n: int = 100
    k: int = 8
    correlation: float = 0.7

    def arguments(self) -> dict[str, Any]:
        """For `bj.fit`."""
        simulate = problems.logistic if self.family == "bernoulli" else problems.linear
        X, y = simulate(self.problems, self.n, self.k, self.correlation)
        if self.family == "gaussian":
            return {"X": X, "y": y, "prior": bj.Conjugate(0, 0.1, 1, 1)}
        if self.family == "poisson":
            y = np.random.default_rng(1).poisson(np.exp(y / 2)).astype(float)
        sigma = dist.HalfNormal(2.5) if self.family == "student_t" else None
        prior = bj.Independent(dist.Normal(0, 2.5), sigma=sigma)
        return {"X": X, "y": y, "prior": prior, "family": self.family}


@dataclass(frozen=True)
class Plan:
    """`axes` vary one field of `base` at a time. `budgets` are by route and setting."""

    base: Batch
    axes: dict[str, tuple]
    budgets: dict[tuple[str, str], tuple[int, ...]]
    budget_families: tuple[str, ...]
    repeats: int
    routes: tuple[str, ...] = COMPARED

    def batches(self) -> list[Batch]:
        varied = (replace(self.base, **{a: v}) for a, values in self.axes.items() for v in values)
        return list(dict.fromkeys([self.base, *varied]))

    def methods(self, batch: Batch) -> list[tuple[str, str, int, Any]]:
        """Each run's route, the setting that it changes ("" for none), its value and the method."""
        routes = [name for name in self.routes if name != "exact" or batch.family == "gaussian"]
        runs = [(name, "", 0, named_routes()[name]) for name in routes]
        if batch.family in self.budget_families and replace(batch, family="gaussian") == self.base:
            runs += [
                (name, setting, value, replace(named_routes()[name], **{setting: value}))  # type: ignore[type-var]
                for (name, setting), values in self.budgets.items()
                for value in values
            ]
        return runs


# Gaussian problems of one k share their compiled code, so only k, the family and the budgets
# cost compile time, which is most of a quick run.
QUICK = Plan(
    base=Batch(problems=16),
    axes={
        "n": (20, 100, 1000),
        "k": (8, 24),
        "problems": (16, 64),
        "correlation": (0.0, 0.7, 0.95),
        "family": ("gaussian", "bernoulli"),
    },
    budgets={
        ("hmc", "num_draws"): (50, 4000),
        ("nuts", "num_draws"): (100,),
        ("svi_mean_field", "num_steps"): (10,),
        ("svi_full_rank", "num_steps"): (10, 1000),
        ("svgd", "num_particles"): (32,),
        ("svgd_textbook", "num_steps"): (400,),
    },
    budget_families=("gaussian",),
    repeats=1,
)
FULL = Plan(
    base=Batch(problems=64),
    axes={
        "n": (20, 50, 100, 1000, 10_000),
        "k": (2, 4, 8, 16, 32),
        "problems": (1, 8, 64, 512),
        "correlation": (0.0, 0.3, 0.7, 0.9, 0.99),
        "family": ("gaussian", "student_t", "bernoulli", "poisson"),
    },
    budgets={
        ("hmc", "num_draws"): (50, 250, 4000),
        ("nuts", "num_draws"): (50, 250, 4000),
        ("svi_mean_field", "num_steps"): (10, 30, 1000),
        ("svi_full_rank", "num_steps"): (10, 30, 1000),
        ("svgd", "num_particles"): (16, 48, 384),
        ("svgd_textbook", "num_steps"): (10, 30, 1000),
    },
    budget_families=("gaussian", "bernoulli"),
    repeats=3,
)
