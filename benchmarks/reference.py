"""Readers for the public reference problems, which the tests share."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import numpyro.distributions as dist

import bayesjax as bj


@dataclass(frozen=True)
class Certified:
    """A NIST problem, and the digits of its coefficients that QR in float64 keeps."""

    X: np.ndarray
    y: np.ndarray
    coef: np.ndarray
    qr_digits: float


@dataclass(frozen=True)
class Posterior:
    """A posteriordb problem, with the moments of its reference draws, sigma last."""

    X: np.ndarray
    y: np.ndarray
    model: dict[str, Any]
    mean: np.ndarray
    sd: np.ndarray


def nist(folder: Path, name: str) -> Certified:
    facts, X, y = _read(folder / "nist", name)
    model = facts["model"]
    X = np.hstack([X**power for power in range(1, model["polynomial_degree"] + 1)])
    if model["intercept"]:
        X = np.column_stack([np.ones(len(y)), X])
    coef = np.array(facts["certified"]["coefficients"], float)
    return Certified(X, y, coef, facts["float64_qr_digits"]["coefficients"])


def posteriordb_names(folder: Path) -> list[str]:
    names = sorted(path.stem for path in (folder / "posteriordb").glob("*.json"))
    if not names:
        raise FileNotFoundError(f"no posteriordb problems in {folder}; give --reference")
    return names


def posteriordb(folder: Path, name: str) -> Posterior:
    facts, X, y = _read(folder / "posteriordb", name)
    priors, terms = facts["priors"], facts["columns"]
    coef = [_distribution(priors["coefficients"][term]) for term in terms]
    if facts["likelihood"] == "gaussian":
        family, terms, sigma = "gaussian", [*terms, "sigma"], _distribution(priors["sigma"])
    else:
        family, sigma = "bernoulli", None
    mean, sd = np.array([[facts["reference"][t][key] for t in terms] for key in ("mean", "sd")])
    return Posterior(X, y, {"family": family, "prior": bj.Independent(coef, sigma)}, mean, sd)


def _read(folder: Path, name: str) -> tuple[dict[str, Any], np.ndarray, np.ndarray]:
    table = np.loadtxt(folder / f"{name}.csv", delimiter=",", skiprows=1)
    return json.loads((folder / f"{name}.json").read_text()), table[:, 1:], table[:, 0]


def _distribution(prior: dict[str, Any]) -> dist.Distribution | None:
    if prior["dist"] == "flat":
        return None
    make = {
        "normal": dist.Normal,
        "student_t": dist.StudentT,
        "half_normal": dist.HalfNormal,
        "half_cauchy": dist.HalfCauchy,
        "half_student_t": lambda df, scale: dist.FoldedDistribution(dist.StudentT(df, 0.0, scale)),
    }[prior["dist"]]
    return make(**{key: float(value) for key, value in prior.items() if key != "dist"})
