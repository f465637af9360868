"""Bayesian regression for many problems at once.

Names load on first use, so importing the package costs nothing and changes no setting.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "bayesjax.fitting.arrays": ("fit",),
    "bayesjax.fitting.classical": ("ols",),
    "bayesjax.routes.exact": ("Exact",),
    "bayesjax.model.conjugate": ("Conjugate", "Jeffreys", "Zellner"),
    "bayesjax.fitting.models": ("fit_model",),
    "bayesjax.routes.hmc": ("HMC",),
    "bayesjax.routes.laplace": ("Laplace",),
    "bayesjax.routes.mcmc": ("MCMC",),
    "bayesjax.routes.nuts": ("NUTS",),
    "bayesjax.routes.stein": ("stein_discrepancy", "svgd_kernel", "svgd_step"),
    "bayesjax.routes.svgd": ("SVGD",),
    "bayesjax.routes.svi": ("SVI",),
    "bayesjax.model.independent": ("Independent",),
    "bayesjax.model.population": ("Pooled", "Population"),
    "bayesjax.model.weak": ("Weak",),
    "bayesjax.model.families": ("Gaussian", "StudentT"),
    "bayesjax.numerics.status": ("Status", "StatusWarning"),
    "bayesjax.fitting.hypotheses": ("bayes_rule",),
    "bayesjax.fitting.proportions": ("beta_binomial",),
    "bayesjax.report.compare": ("compare", "compare_table"),
    "bayesjax.report.fit_page": ("write_report",),
    "bayesjax.report.plots.update": ("plot_update",),
    "bayesjax.report.plots.data": ("plot_check", "plot_line"),
    "bayesjax.report.plots.groups": ("plot_forest", "plot_shrinkage"),
    "bayesjax.report.plots.routes": ("plot_tradeoff",),
    "bayesjax.report.plots.trace": ("plot_trace",),
    "bayesjax.storage.archive": ("LoadError", "load"),
    "bayesjax.tables.evidence": ("compare_models",),
    "bayesjax.reading.errors": ("DataWarning", "InputError"),
    "bayesjax.tables.fit": ("fit_table",),
    "bayesjax.tables.result": ("TableFit",),
}
_MODULE_OF = {name: module for module, names in _HOMES.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'bayesjax' has no attribute {name!r}")
    # ArviZ 1.x leaves NumPyro to load lazily. Importing a submodule first would load that twice,
    # which breaks it.
    import_module("numpyro")
    return getattr(import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return __all__
