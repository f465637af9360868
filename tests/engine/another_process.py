"""Fits with priors whose fields could change places. `test_hash_seeds.py` runs this file."""

import json
import sys
import warnings
from pathlib import Path

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist

import bayesjax as bj

slope, folder = float(sys.argv[1]), Path(sys.argv[2])
compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, **details: compiled.append(event + details.get("fun_name", ""))
)
warnings.simplefilter("ignore", bj.StatusWarning)

rng = np.random.default_rng(0)
x = rng.normal(size=(20, 100))
X = np.stack([np.ones_like(x), x], axis=-1)
heads = rng.random(x.shape) < 1 / (1 + np.exp(-slope * x))
wide = bj.Independent(dist.Normal(1, 20))
fits = {
    "logistic": bj.fit(X, heads, wide, family="bernoulli"),
    "counts": bj.fit(X, heads, family="negative_binomial"),
}
kept = sum("backend_compile" in event and "tile" in event for event in compiled)


WIDTHS = {"slope": 0.5, "others": {"a", "b", "c"}}


class Ridge(bj.Prior):
    def density(self, scales):
        return scales.normal(WIDTHS["slope"] * len(WIDTHS["others"]))


def coin(heads):
    logit = numpyro.sample("logit", dist.StudentT(4.0, 1.0, 3.0))
    numpyro.sample("heads", dist.Bernoulli(logits=logit), obs=heads)


# These are the same whatever the slope, so that one process can take up what another left.
fixed = rng.normal(size=x.shape)
prior = bj.Independent(dist.Normal(1, 20), sigma=dist.Gamma(2, 0.1))
bj.fit(X, fixed, prior, method=bj.Laplace(), checkpoint=folder / "regression")
bj.fit(X, fixed, Ridge(), method=bj.Laplace(), checkpoint=folder / "own")
bj.fit_model(coin, {"heads": 1.0 * (fixed > 0)}, method=bj.Laplace(), checkpoint=folder / "model")
if not (saved := folder / "fit.bjx").exists():
    bj.fit(X, fixed, prior).save(saved)
fits["updated"] = bj.load(saved).update(X, fixed)

found = {name: [post.coef.mean.tolist(), post.coef.sd.tolist()] for name, post in fits.items()}
order = dist.Normal.gather_pytree_data_fields()
stages = fits["logistic"].diagnostics.stage.tolist()
print(json.dumps({"answers": found, "order": order, "stages": stages, "compiled": kept}))
