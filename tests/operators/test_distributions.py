"""Each distribution without linear algebra compiles whole, and samples as it does in eager."""

import pytest
import torch
import torch.distributions as D
from running import compiled
from scipy import stats
from test_random import SIGNIFICANCE

COUNT = 4000

# VonMises is missing, since Dynamo cannot trace the loop of its sampler.
# Each takes two positive parameters and one in (0, 1), with a row for each sample.
FAMILIES = {
    "Bernoulli": lambda a, b, p: D.Bernoulli(p),
    "Beta": lambda a, b, p: D.Beta(a, b),
    "Binomial": lambda a, b, p: D.Binomial(40, p),
    "Categorical": lambda a, b, p: D.Categorical(logits=a),
    "Cauchy": lambda a, b, p: D.Cauchy(a, b),
    "Chi2": lambda a, b, p: D.Chi2(a),
    "ContinuousBernoulli": lambda a, b, p: D.ContinuousBernoulli(p),
    "Dirichlet": lambda a, b, p: D.Dirichlet(a),
    "Exponential": lambda a, b, p: D.Exponential(a),
    "FisherSnedecor": lambda a, b, p: D.FisherSnedecor(a, b),
    "Gamma": lambda a, b, p: D.Gamma(a, b),
    "GeneralizedPareto": lambda a, b, p: D.GeneralizedPareto(a, b, p),
    "Geometric": lambda a, b, p: D.Geometric(p),
    "Gumbel": lambda a, b, p: D.Gumbel(a, b),
    "HalfCauchy": lambda a, b, p: D.HalfCauchy(a),
    "HalfNormal": lambda a, b, p: D.HalfNormal(a),
    "Independent": lambda a, b, p: D.Independent(D.Normal(a, b), 1),
    "InverseGamma": lambda a, b, p: D.InverseGamma(a, b),
    "Kumaraswamy": lambda a, b, p: D.Kumaraswamy(a, b),
    "Laplace": lambda a, b, p: D.Laplace(a, b),
    "LKJCholesky": lambda a, b, p: D.LKJCholesky(3, a),
    "LogisticNormal": lambda a, b, p: D.LogisticNormal(a, p),
    "LogNormal": lambda a, b, p: D.LogNormal(a, b),
    "MixtureSameFamily": lambda a, b, p: D.MixtureSameFamily(D.Categorical(p), D.Normal(a, b)),
    "Multinomial": lambda a, b, p: D.Multinomial(9, p),
    "NegativeBinomial": lambda a, b, p: D.NegativeBinomial(b, p),
    "Normal": lambda a, b, p: D.Normal(a, b),
    "OneHotCategorical": lambda a, b, p: D.OneHotCategorical(p),
    "OneHotCategoricalStraightThrough": lambda a, b, p: D.OneHotCategoricalStraightThrough(p),
    "Pareto": lambda a, b, p: D.Pareto(a, b),
    "Poisson": lambda a, b, p: D.Poisson(a * b),
    "RelaxedBernoulli": lambda a, b, p: D.RelaxedBernoulli(b, p),
    "RelaxedOneHotCategorical": lambda a, b, p: D.RelaxedOneHotCategorical(b[0, 0], p),
    "StudentT": lambda a, b, p: D.StudentT(b, a, p),
    "TransformedDistribution": lambda a, b, p: D.TransformedDistribution(D.Normal(a, p), D.TanhTransform()),
    "Uniform": lambda a, b, p: D.Uniform(a, a + b),
    "Weibull": lambda a, b, p: D.Weibull(a, b),
}


@pytest.fixture(autouse=True)
def float64_without_validation(monkeypatch):
    """Validation branches on data, which breaks the graph."""
    monkeypatch.setattr(D.Distribution, "_validate_args", False)
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def assert_alike(ours, eager):
    """Column by column. Rounding keeps the last bits from telling equal values apart."""
    assert (ours.dtype, ours.shape) == (eager.dtype, eager.shape)
    ours, eager = (each.detach().reshape(COUNT, -1).double().round(decimals=9) for each in (ours, eager))
    assert stats.ks_2samp(ours, eager, method="asymp").pvalue.min() > SIGNIFICANCE


@pytest.mark.parametrize("name", FAMILIES)
def test_family(name):
    def use(value, *parameters):
        distribution = FAMILIES[name](*parameters)
        drawn = [distribution.sample(), *([distribution.rsample()] if distribution.has_rsample else [])]
        return distribution.log_prob(value), *drawn

    def with_gradients(outputs):
        slopes = [
            torch.autograd.grad(output.square().sum(), parameters, retain_graph=True, materialize_grads=True)
            if output.requires_grad
            else ()
            for output in outputs
        ]
        return [[output, *own] for output, own in zip(outputs, slopes, strict=True)]

    rows = torch.tensor([[0.6, 1.5, 3], [2, 0.9, 7], [0.2, 0.45, 0.7]])
    parameters = [row.repeat(COUNT, 1).requires_grad_() for row in rows]
    value = FAMILIES[name](*parameters).sample()
    ours, eager = (with_gradients(f(value, *parameters)) for f in (compiled(use), use))
    torch.testing.assert_close(ours[0], eager[0])
    for our_draw, eager_draw in zip(ours[1:], eager[1:], strict=True):
        for pair in zip(our_draw, eager_draw, strict=True):
            assert_alike(*pair)
