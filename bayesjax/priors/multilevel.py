"""The prior of a model with varying effects."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from bayesjax.engine.axes import broadcast_batches, lift
from bayesjax.numerics.arrays import Array, Shape, is_traced
from bayesjax.numerics.blocks import Block
from bayesjax.numerics.pytree import replace, static
from bayesjax.priors.base import OTHERS, Prior, align, by_term, one_positive
from bayesjax.priors.independent import univariate
from bayesjax.reduce.varying import Groupings, term_places

LKJ_SHAPE = 2.0


class Multilevel(Prior):
    """`common` is the prior on all but the varying effects: `Weak()`, or an `Independent`.

    `sd` is a NumPyro distribution for every spread between levels, a list with one for each, or a
    dict by factor or by term, such as `{"g": ..., "x | h": ...}`. One that is None or not named is
    Exponential, in the units of `Weak`. `cor` is the shape of the correlations' LKJ prior.

    >>> import numpyro.distributions as dist
    >>> prior = Multilevel(sd=dist.HalfNormal(1), cor=1)
    """

    is_multilevel = True
    common: Any = None
    sd: Any = None  # once bound, a list
    cor: Any = LKJ_SHAPE
    groupings: Groupings = static(default=())

    def __post_init__(self) -> None:
        if isinstance(self.sd, Mapping):
            sd: Any = {name: univariate(d, f"sd[{name!r}]") for name, d in self.sd.items()}
        elif isinstance(self.sd, Sequence):
            sd = [univariate(d, f"sd[{j}]") for j, d in enumerate(self.sd)]
        else:
            sd = univariate(self.sd, "sd")
        self.__dict__.update(sd=sd, cor=one_positive(self.cor, "cor"))

    @property
    def knows_noise(self) -> bool:  # type: ignore[override]
        return self.common.knows_noise

    @property
    def sigma(self) -> Array:
        return self.common.sigma

    @property
    def of_coef(self) -> Prior:
        return self.common.coef if self.knows_noise else self.common

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(f"{term} | {g.name}" for g in self.groupings for term in g.terms)

    def blocks(self, k: int) -> tuple[Block, ...]:
        pairs = tuple(
            f"{g.terms[a]}, {g.terms[b]} | {g.name}" for g in self.groupings for a, b in g.pairs
        )
        sd = Block("sd", (len(self.labels),), "spread", self.labels)
        return (sd, Block("cor", (len(pairs),), "correlation", pairs)) if pairs else (sd,)

    def has_evidence(self, k: int, family: Any) -> bool:
        return self.common.has_evidence(k, family)

    def is_curved(self, k: int) -> bool:
        return self.common.is_curved(k)

    def check(self, family: Any) -> None:
        own = self.of_coef
        if own.is_conjugate or own.learns or own.is_population or own.blocks(1):
            raise ValueError(
                f"{type(own).__name__} is no prior for a model with varying effects; leave the "
                "prior out for Weak(), or use Independent or Multilevel"
            )
        self.common.check(family)

    def inputs(self) -> Any:
        return self.common.inputs(), ((self.sd, self.cor) if is_traced(self.sd, self.cor) else None)

    def bind(self, k: int, terms: Sequence[str] | None = None) -> tuple[Self, Shape]:
        common, theirs = self.common.bind(k, terms)
        if common.is_curved(k) and not common.bounded():
            raise ValueError("with varying effects, a prior may have bounds but no other bend")
        own, mine = align({"sd": (self._each_sd(), 0), "cor": (self.cor, 0)})
        batch = broadcast_batches({"the common prior": theirs, "the prior's sd and cor": mine})
        return replace(self, common=lift(common, theirs, batch), **lift(own, mine, batch)), batch

    def _each_sd(self) -> list[Any]:
        labels = self.labels
        if isinstance(self.sd, list) and len(self.sd) != len(labels):
            raise ValueError(f"the prior lists {len(self.sd)} sds, but there are {list(labels)}")
        if not isinstance(self.sd, dict):
            return self.sd if isinstance(self.sd, list) else [self.sd] * len(labels)
        factors = [g.name for g in self.groupings for _ in g.terms]
        spellings = {
            form.replace(" ", ""): label for label in labels for form in (label, f"sd({label})")
        }
        given = {
            spellings.get(str(name).replace(" ", ""), str(name)): d for name, d in self.sd.items()
        }
        by_term(given, [*labels, *dict.fromkeys(factors)], "sd", None)
        each = zip(labels, factors, strict=True)
        return [given.get(label, given.get(name, given.get(OTHERS))) for label, name in each]

    def centres(self) -> tuple[bool, ...]:
        """For each factor, whether no sd has a stated prior, which would be of the raw term."""
        stated = [d is not None for d in self.sd]
        return tuple(not any(stated[part]) for part in term_places(self.groupings))
