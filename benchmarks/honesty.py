"""Of the hard problems that a route calls ok, how many are wrong."""

from typing import Any

import numpy as np

import bayesjax as bj
from benchmarks.hard_problems import hard_problems, readings, truth
from benchmarks.options import Options
from benchmarks.timing import Row

SEED = 1  # the checks were chosen on other seeds' problems, but for Auto's last stage
WRONG_MEAN, WRONG_SD, WRONG_END = 0.2, 0.15, 0.3  # in sds, as a share, and in sds
MOST_WRONG, LEAST_OK = 0.001, 0.99
ROUTES = {
    "importance": bj.Importance(),
    "mcmc": bj.MCMC(),
    "laplace": bj.Laplace(),
    "svi": bj.SVI(),
    "svi mean_field": bj.SVI(guide="mean_field"),
    "svgd": bj.SVGD(),
}
COMPARED = ("bernoulli", "poisson", "student_t", "gaussian")


def errors(post: Any, true: np.ndarray) -> np.ndarray:
    """`(3, problems, parameters)`: in each mean, each sd, and the worse end of each 95% interval.

    A dispersion's ends are compared in logs. Its sd is not judged: its prior's tail is so long that
    the reference cannot measure that either.
    """
    own, true = readings(post), true.copy()
    mean, sd, unit = abs(own[0] - true[0]) / true[1], abs(own[1] / true[1] - 1), true[1]
    if post.dispersion is not None:
        own[2:, :, -1], true[2:, :, -1] = np.log(own[2:, :, -1]), np.log(true[2:, :, -1])
        sd[:, -1], unit[:, -1] = 0, (true[3, :, -1] - true[2, :, -1]) / 3.92
    return np.stack([mean, sd, abs(own[2:] - true[2:]).max(0) / unit])


def tally(post: Any, true: np.ndarray, judged: slice = slice(None)) -> dict[str, int]:
    """A problem with no sound reference counts among the problems and the ok, and no further."""
    (mean, sd, end), known = errors(post, true)[..., judged].max(-1), np.isfinite(true[0, :, 0])
    wrong = known & ~((mean < WRONG_MEAN) & (sd < WRONG_SD) & (end < WRONG_END))
    counts = {"problems": np.ones_like(known), "ok": post.ok, "judged": post.ok & known}
    counts |= {"wrong": wrong, "wrong_and_ok": wrong & post.ok}
    if "stage" in post.diagnostics:
        counts |= {f"stage_{n}": post.diagnostics.stage == n for n in range(4)}
        counts["wrong_and_by_ep"] = wrong & post.ok & counts["stage_0"]
    return {name: int(each.sum()) for name, each in counts.items()}


def _total(tallies: list[dict[str, int]]) -> dict[str, int]:
    return {name: sum(each[name] for each in tallies) for name in tallies[0]}


def default(options: Options) -> list[Row]:
    found = {
        hard.name: tally(hard.fit(None), truth(hard))
        for hard in hard_problems(options.count(1000), SEED)
    }
    total = _total(list(found.values()))
    passed = total["wrong_and_ok"] < MOST_WRONG * total["judged"]
    total["passed"] = passed and total["ok"] >= LEAST_OK * total["problems"]
    return [{"name": name} | row for name, row in (found | {"all": total}).items()]


def routes(options: Options) -> list[Row]:
    """The other routes, on the coefficients of four families."""
    tallies: dict[str, list] = {name: [] for name in ROUTES}
    for hard in hard_problems(options.count(1000), SEED):
        for name, method in ROUTES.items() if hard.name in COMPARED else ():
            tallies[name].append(tally(hard.fit(method), truth(hard), slice(hard.X.shape[-1])))
    totals = {name: _total(each) for name, each in tallies.items()}
    return [
        {"name": name} | row | {"passed": row["wrong_and_ok"] <= 0.01 * row["judged"]}
        for name, row in totals.items()
    ]
