"""Priors, methods and families as the command line spells them: `name` or `name(settings)`.

The text is parsed as a Python expression but never run. Only the names listed here can be called.
"""

import ast
from collections.abc import Callable
from dataclasses import replace
from inspect import signature
from typing import Any

import bayesjax
from bayesjax.tables.errors import InputError, quoted, suggestion

PRIORS = ("Jeffreys", "Conjugate", "Zellner", "Independent", "Weak", "Pooled")
METHODS = ("Exact", "Laplace", "MCMC", "HMC", "NUTS", "SVI", "SVGD")
FAMILIES = ("StudentT",)
DISTRIBUTIONS = (
    *("Normal", "StudentT", "Cauchy", "Laplace", "Logistic", "Uniform"),
    *("HalfNormal", "HalfCauchy", "Exponential", "Gamma", "InverseGamma", "LogNormal"),
)
# The settings that have a value for each term. Every other one is a single value.
_BY_TERM = {"Conjugate": ("mean", "precision"), "Independent": ("coef",)}


def prior(text: str | None) -> Any:
    return None if text is None else _read("--prior", text, PRIORS)


def method(text: str | None, guide: str | None = None) -> Any:
    chosen = None if text is None else _read("--method", text, METHODS)
    if guide is None:
        return chosen
    if not isinstance(chosen, bayesjax.SVI):
        raise InputError("--guide is a setting of SVI, so it needs --method svi.")
    return replace(chosen, guide=guide.lower().replace("-", "_"))


def family(text: str) -> Any:
    if "(" in text:
        return _read("--family", text, FAMILIES)
    return text.lower().replace("-", "_")


def _read(flag: str, text: str, names: tuple[str, ...]) -> Any:
    try:
        node = ast.parse(text.strip(), mode="eval").body
        call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
        return _call(call, names, lambda name: getattr(bayesjax, name))
    except (SyntaxError, RecursionError) as error:
        raise InputError(
            f"Cannot read {flag} {quoted(text, 200)}. Write a name, or name(setting=value, ...), "
            'with quotes round any term that is not a plain word, as in {"log(x)": 1, "*": 0}.'
        ) from error
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{flag} {quoted(text, 200)}: {error}") from error


def _call(node: ast.Call, names: tuple[str, ...], find: Callable[[str], Any]) -> Any:
    known = {name.lower(): name for name in names}
    typed = ast.unparse(node.func)
    name = known.get(typed.lower().replace("_", ""))
    if name is None:
        raise ValueError(
            f"{quoted(typed)} is not one of {', '.join(known)}.{suggestion(typed, known)}"
        )
    keywords = {str(keyword.arg): _value(keyword.value) for keyword in node.keywords}
    build, values = find(name), list(map(_value, node.args))
    if names is not DISTRIBUTIONS:
        _check_settings(name, build, values, keywords)
    return build(*values, **keywords)


def _check_settings(
    name: str, build: Callable[..., Any], values: list[Any], keywords: dict[str, Any]
) -> None:
    parameters = signature(build).parameters
    for key, value in [*zip(parameters, values, strict=False), *keywords.items()]:
        if key not in parameters:
            raise ValueError(
                f"there is no setting {quoted(key)}.{suggestion(key, parameters)} "
                f"The settings are {', '.join(parameters) or 'none'}."
            )
        default = parameters[key].default
        if isinstance(default, bool):
            wrong, example = not isinstance(value, bool), f"{key}=true or {key}=false"
        else:
            by_term = isinstance(value, dict) and key not in _BY_TERM.get(name, ())
            is_number = isinstance(default, int | float)
            wrong = by_term or (is_number and not isinstance(value, int | float))
            sample = "half_normal(1)" if key in ("sigma", "dispersion") else 10
            example = f"{key}={default if isinstance(default, int | float | str) else sample}"
        if wrong:
            raise ValueError(f"{key} takes one value for all the terms. Write it as {example}.")


def _distribution(name: str) -> Callable[..., Any]:
    from numpyro import distributions

    def build(*values: float, **named: float) -> Any:
        # Whole numbers would give a distribution of integer type.
        floats = {key: float(value) for key, value in named.items()}
        return getattr(distributions, name)(*map(float, values), **floats, validate_args=True)

    return build


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Call():
            return _call(node, DISTRIBUTIONS, _distribution)
        case ast.Dict(keys, values):
            return {_term(key): _value(value) for key, value in zip(keys, values, strict=True)}
        case ast.List(items):
            return [_value(item) for item in items]
        case ast.Name(word):
            return {"flat": None, "none": None, "true": True, "false": False}.get(word, word)
        case ast.Constant(value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
    raise SyntaxError


def _term(node: ast.expr | None) -> str:
    if node is None:
        raise SyntaxError
    return str(node.value) if isinstance(node, ast.Constant) else ast.unparse(node)
