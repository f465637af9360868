"""Pooled fits: coverage on simulated populations, and agreement and prediction on real data."""

import numpy as np
import pandas as pd

import bayesjax as bj
from benchmarks import hierarchical
from benchmarks.options import Options
from benchmarks.routes import fit
from benchmarks.timing import Row

# Groups in a population, and how many populations are simulated.
POPULATIONS = {8: 200, 30: 60, 1000: 3, 100_000: 1}
WIDTH_POPULATIONS = 12  # of those with few groups, how many the full model is also run on
MAX_WIDTH_RATIO = 1.25
MAX_SAMPLED_GROUPS = 1000  # beyond this, logistic groups take the Laplace route


def _coverage(family: str, options: Options) -> list[Row]:
    rows, room = [], 0.0 if family == "gaussian" else 0.01
    for standard, repeats in POPULATIONS.items():
        count = standard if standard <= 30 else options.size(standard, 40)
        method = bj.Laplace() if family != "gaussian" and count > MAX_SAMPLED_GROUPS else None
        covered, widths = [], []
        for seed in range(options.size(repeats, 1)):
            groups = hierarchical.simulate(count, family, seed)
            post = fit(groups.X, groups.y, prior=bj.Pooled(), family=family, method=method)
            lower, upper = post.coef.interval()
            covered.append(((lower <= groups.coef) & (groups.coef <= upper)).mean(0))
            if count <= 30 and seed < WIDTH_POPULATIONS:
                ends = np.quantile(hierarchical.sample_padded(groups, family), [0.025, 0.975], 0)
                widths.append([(upper - lower)[:, 2].mean(), (ends[1] - ends[0])[:, 2].mean()])
        first, second, fixed = np.mean(covered, axis=0).tolist()
        least, most = (0.92, 1.0) if count == 8 else (0.93, 0.97)
        passed = least - room <= min(first, second) and max(first, second) <= most + room
        row = {"name": f"{count} groups", "populations": len(covered)}
        row |= {"intercept": first, "slope": second, "common_slope": fixed}
        if widths:
            row["width_ratio"] = float(np.divide(*np.mean(widths, axis=0)))
        passed = passed and row.get("width_ratio", 1) <= MAX_WIDTH_RATIO
        rows.append(row | {"passed": passed and fixed >= 0.93 - room})
    return rows


def gaussian_coverage(options: Options) -> list[Row]:
    return _coverage("gaussian", options)


def logistic_coverage(options: Options) -> list[Row]:
    return _coverage("bernoulli", options)


def gapminder(options: Options) -> list[Row]:
    data = pd.read_csv(options.reference / "real" / "gapminder.csv")
    pooled = bj.fit_table("lifeExp ~ year", data, by="country", prior=bj.Pooled())
    group = pd.Index(pooled.groups["country"]).get_indexer(data["country"])
    (year, life), (year_sd, life_sd) = (
        getattr(data[["year", "lifeExp"]], m)() for m in ("mean", "std")
    )
    X = np.column_stack([np.ones(len(data)), (data["year"] - year) / year_sd])
    y = ((data["lifeExp"] - life) / life_sd).to_numpy()
    draws = np.asarray(hierarchical.sample(group, X, y, group.max() + 1, centred=True, draws=3000))
    slope = draws[..., 1].astype(float) * life_sd / year_sd
    level = life + life_sd * draws[..., 0].astype(float)
    full = np.stack([level - slope * year, slope, level], axis=-1)
    ours = pooled.posterior.linear([[1, 0], [0, 1], [1, year]])
    off = float((abs(ours.mean - full.mean(0)) / full.std(0)).max())
    wide = float(abs(ours.sd / full.std(0) - 1).max())
    row = {"name": "raw year against NumPyro", "mean_error": off, "sd_error": wide}
    return [row | {"passed": off <= 0.2 and wide <= 0.15}]


def flights(options: Options) -> list[Row]:
    """Trained on January and February, and scored on March."""
    data = pd.read_csv(options.reference / "real" / "flights_2013q1.csv")
    data = data.dropna(subset=["tailnum", "arr_delay", "dep_delay"])
    group, names = pd.factorize(data["tailnum"])
    X = np.column_stack([np.ones(len(data)), data[["dep_delay", "distance"]]])
    y, march = data["arr_delay"].to_numpy(), data["month"].to_numpy() == 3

    def padded(chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        at = group[chosen], pd.Series(group[chosen]).groupby(group[chosen]).cumcount().to_numpy()
        dense = np.full((len(names), at[1].max() + 1, 4), np.nan)
        dense[at] = np.column_stack([X, y])[chosen]
        return dense[..., :3], dense[..., 3]

    train, (new_X, new_y) = padded(~march), padded(march)
    fits = {
        "pooled": fit(*train, prior=bj.Pooled()),
        "separate": fit(*train),
        "one regression": fit(X[~march], y[~march]),
    }
    real, scores = ~np.isnan(new_y), {}
    for name, post in fits.items():
        predicted = post.predict(new_X)
        scores[name] = predicted.log_prob(new_y)[real], (predicted.mean - new_y)[real]
    both = np.isfinite(scores["separate"][0])
    rows: list[Row] = [
        {
            "name": name,
            "share_scored": float(np.isfinite(log_score).mean()),
            "log_score": float(np.nanmean(log_score)),
            "log_score_on_both": float(log_score[both].mean()),
            "rmse_on_both": float(np.sqrt(np.mean(error[both] ** 2))),
        }
        for name, (log_score, error) in scores.items()
    ]
    pooled, separate, common = rows
    pooled["passed"] = (
        pooled["share_scored"] == 1
        and pooled["log_score"] > common["log_score"]
        and pooled["log_score_on_both"] > separate["log_score_on_both"]
        and pooled["rmse_on_both"] < separate["rmse_on_both"]
    )
    return rows


def genes(options: Options) -> list[Row]:
    """1,000 random expressed genes, with and without four that stand out."""
    samples = pd.read_csv(options.reference / "real" / "rnaseq_samples.csv")
    counts = pd.read_csv(options.reference / "real" / "rnaseq_counts.csv", index_col=0)[
        samples["sample"]
    ]
    four, offset = ["Xist", "Ddx3y", "Lcn2", "Plin4"], np.log(counts.sum() / counts.sum().mean())
    rest = counts[counts.mean(axis=1) >= 10].drop(four).sample(1000, random_state=0)
    X = pd.get_dummies(samples[["sex", "time"]], drop_first=True).astype(float)
    model = {"family": "negative_binomial", "offset": offset.to_numpy()}
    X, Y = np.column_stack([np.ones(len(X)), X]), np.vstack([counts.loc[four], rest])
    both, without = (fit(X, each, prior=bj.Pooled(), **model) for each in (Y, Y[4:]))
    alone, moved = (
        fit(X, Y[:4], **model),
        abs(both.coef.mean[4:] - without.coef.mean) / without.coef.sd,
    )
    rows: list[Row] = [
        {
            "name": name,
            "pooled": both.coef.mean[i].round(2).tolist(),
            "alone": alone.coef.mean[i].round(2).tolist(),
            "alone_sd": alone.coef.sd[i].round(2).tolist(),
        }
        for i, name in enumerate(four)
    ]
    row = {
        "name": "the rest",
        "share_ok": float(both.ok.mean()),
        "moved_99": float(np.quantile(moved, 0.99)),
    }
    kept = np.allclose(both.coef.mean[:2, 1], [-8.0, 8.2], atol=0.3)
    return [*rows, row | {"passed": bool(kept and both.ok.all() and row["moved_99"] < 0.3)}]
