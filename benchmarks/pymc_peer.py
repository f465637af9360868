"""PyMC with nutpie, compiled once and given each problem's data in turn.

PyMC pins its own versions of NumPy and Numba, so this runs as a script in its own environment:
`python pymc_peer.py WORKLOAD CHAINS IN.npz OUT.npz`. nutpie has no float32.
"""

import sys
import time

import numpy as np
import nutpie
import pymc as pm


def build(workload: str, X: np.ndarray, y: np.ndarray) -> pm.Model:
    with pm.Model() as model:
        design, response = pm.Data("X", X, shape=X.shape), pm.Data("y", y, shape=y.shape)
        if workload == "logistic":
            coef = pm.Normal("coef", 0.0, 2.5, shape=X.shape[1])
            pm.Bernoulli("observed", logit_p=design @ coef, observed=response)
        else:
            sigma = pm.math.sqrt(pm.InverseGamma("variance", 0.5, 0.5))
            coef = pm.Normal("coef", 0.0, sigma / np.sqrt(0.1), shape=X.shape[1])
            pm.Normal("observed", design @ coef, sigma, observed=response)
    return model


def main(workload: str, chains: str, source: str, target: str) -> None:
    with np.load(source) as data:
        X, y = data["X"], data["y"]

    def sample(index: int) -> np.ndarray:
        posterior = nutpie.sample(
            compiled.with_data(X=X[index], y=y[index]),
            chains=int(chains),
            tune=1000,
            draws=1000,
            seed=index + 1,
            save_warmup=False,
            progress_bar=False,
        ).posterior
        columns = [posterior["coef"].values]
        if workload == "gaussian":
            columns.append(np.sqrt(posterior["variance"].values)[..., None])
        return np.concatenate(columns, axis=-1)

    start = time.perf_counter()
    compiled = nutpie.compile_pymc_model(build(workload, X[0], y[0]))
    sample(0)
    ready = time.perf_counter()
    draws = np.stack([sample(index) for index in range(len(X))])
    np.savez(
        target,
        draws=draws,
        seconds=time.perf_counter() - ready,
        compile_seconds=ready - start,
        versions=f"pymc {pm.__version__}, nutpie {nutpie.__version__}",
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
