"""The exact route."""

from bayesjax.engine.axes import lift
from bayesjax.model.conjugate import ConjugatePrior
from bayesjax.model.families import Family, Gaussian, KnownGaussian
from bayesjax.model.population import Pooled
from bayesjax.model.priors import Prior
from bayesjax.numerics.arrays import Shape
from bayesjax.numerics.pytree import replace, settings
from bayesjax.reduce.factor import Factor
from bayesjax.results.base import Posterior
from bayesjax.results.conjugate import ConjugatePosterior
from bayesjax.results.quadrature import QuadraturePosterior
from bayesjax.routes.base import Method, Problems
from bayesjax.routes.pooling.gaussian import learn_gaussian


@settings
class Exact(Method):
    """The Gaussian family's posterior from its triangular factor, with no sampling error.

    It is in closed form under the conjugate priors. Where the coefficients are Normal or flat and
    sigma has any prior, it takes one integral over sigma.
    """

    random = False
    needs_key = False

    @staticmethod
    def applies(family: Family, prior: Prior) -> bool:
        return isinstance(family, Gaussian) and prior.is_normal

    def check(self, family: Family, prior: Prior) -> None:
        if not self.applies(family, prior):
            raise ValueError(
                f"there is no exact posterior for the {family.name} family under "
                f"{type(prior).__name__}; leave method out, or use MCMC()"
            )

    def fit(self, problems: Problems) -> Posterior:
        factor = problems.data
        assert isinstance(factor, Factor)
        post = self.from_factor(
            factor, problems.prior, problems.batch, problems.uses, problems.terms
        )
        if isinstance(post, ConjugatePosterior) and problems.rows is not None:
            return post.knowing(problems.rows, problems.prior)
        return post

    def from_factor(
        self,
        factor: Factor,
        prior: Prior,
        batch: Shape,
        uses: frozenset[str],
        terms: tuple[str, ...] | None,
    ) -> Posterior:
        family = KnownGaussian() if prior.knows_noise else Gaussian()
        fixed = {"method": self, "family": family, "uses": uses}
        if isinstance(prior, ConjugatePrior):
            return ConjugatePosterior.from_factor(factor, prior, batch, **fixed)
        pooled = prior if isinstance(prior, Pooled) else None
        if pooled is not None:
            prior = lift(replace(learn_gaussian(factor, pooled), terms=terms), (), batch)
        return QuadraturePosterior.from_factor(factor, prior, batch, pooled, **fixed)
