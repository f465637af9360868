"""The workloads by name."""

from importlib import import_module
from typing import Any

from benchmarks.options import Options

# Each is the name of a module and of its function, loaded only when asked for.
WORKLOADS = {
    "many": "arrays.many",
    "correlated": "arrays.correlated",
    "shared": "arrays.shared",
    "tall": "arrays.tall",
    "shapes": "arrays.shapes",
    "traced": "traced.means",
    "traced-gradients": "traced.gradients",
    "traced-wide": "traced.wide",
    "thompson": "traced.thompson",
    "h100": "h100.counts",
    "flights": "tables.flights",
    "ragged": "tables.ragged",
    "many-scaling": "scaling.many",
    "ragged-scaling": "scaling.ragged",
    "default": "default_route.logistic",
    "default-shapes": "default_route.shapes",
    "rnaseq": "default_route.rnaseq",
    "million": "default_route.million",
    "tails": "tails.tails",
    "logistic": "samplers.logistic",
    "gaussian": "samplers.gaussian",
    "posteriordb": "accuracy.posteriordb",
    "conjugate": "accuracy.conjugate",
    "calibration": "calibration.calibration",
    "variational": "variational.variational",
    "variational-accuracy": "approximations.workloads",
    "variational-posteriordb": "approximations.posteriordb",
    "honesty": "honesty.default",
    "honesty-routes": "honesty.routes",
    "ep": "ep_speed.speed",
    "ep-logistic": "ep_speed.logistic",
    "ep-wide": "ep_speed.wide",
    "ep-honesty": "ep_accuracy.honesty",
    "dose-response": "own_model.dose_response",
    "multilevel": "multilevel.many",
    "multilevel-glms": "multilevel.many_glms",
    "multilevel-shapes": "multilevel.other_shapes",
    "multilevel-large": "multilevel.large",
    "multilevel-election": "multilevel.election",
    "multilevel-simulations": "multilevel_accuracy.simulations",
    "multilevel-real": "multilevel_accuracy.real",
    "multilevel-calibration": "multilevel_accuracy.calibration",
    "pooled-speed": "multilevel.pooled",
    "pooled-genes": "pooling.genes",
    "pooled-gaussian": "pooling.gaussian_coverage",
    "pooled-logistic": "pooling.logistic_coverage",
    "pooled-gapminder": "pooling.gapminder",
    "pooled-flights": "pooling.flights",
    "rank": "ranking.simulations",
    "rank-ashr": "ranking.ashr",
    "rank-shuffled": "ranking.shuffled",
    "rank-rnaseq": "ranking.rnaseq",
    "rolling": "forecasting.rolling",
    "predict-file": "forecasting.streamed",
    "streaming": "large.streaming",
    "cluster": "large.cluster",
    "startup": "startup.startup",
    "device": "device.device",
    "limma": "pooling_peers.limma",
}


def run(name: str, options: Options) -> list[dict[str, Any]]:
    module, function = WORKLOADS[name].split(".")
    return getattr(import_module(f"benchmarks.{module}"), function)(options)
