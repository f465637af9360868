"""The closed-form route."""

from bayesjax.batching.pytree import settings
from bayesjax.methods.base import Method, Problems
from bayesjax.model.conjugate import ConjugatePrior
from bayesjax.model.factor import Factor
from bayesjax.model.families import Family, Gaussian
from bayesjax.model.priors import Prior
from bayesjax.posterior.base import Posterior
from bayesjax.posterior.conjugate import ConjugatePosterior


@settings
class Exact(Method):
    """The Gaussian family's posterior from its triangular factor, with no sampling error."""

    random = False
    needs_key = False

    @staticmethod
    def applies(family: Family, prior: Prior) -> bool:
        return isinstance(family, Gaussian) and isinstance(prior, ConjugatePrior)

    def check(self, family: Family, prior: Prior) -> None:
        if not self.applies(family, prior):
            raise ValueError(
                f"there is no exact posterior for the {family.name} family under "
                f"{type(prior).__name__}; leave method out, or use MCMC()"
            )

    def fit(self, problems: Problems) -> Posterior:
        assert isinstance(problems.data, Factor) and isinstance(problems.prior, ConjugatePrior)
        return ConjugatePosterior.from_factor(
            problems.data,
            problems.prior,
            problems.batch,
            method=self,
            family=problems.family,
            uses=problems.uses,
        )
