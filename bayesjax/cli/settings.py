"""Priors, methods and families as the command line spells them: `name` or `name(settings)`.

The text is parsed as a Python expression but never run. Only known names can be called.
"""

import ast
from collections.abc import Callable
from dataclasses import replace
from inspect import Signature, signature
from typing import Any

from bayesjax.families.base import Family
from bayesjax.priors.base import Prior
from bayesjax.reading.errors import InputError, quoted, suggestion
from bayesjax.routes.base import Route

DISTRIBUTIONS = (
    *("Normal", "StudentT", "Cauchy", "Laplace", "Logistic", "Uniform"),
    *("HalfNormal", "HalfCauchy", "Exponential", "Gamma", "InverseGamma", "LogNormal"),
    *("TruncatedNormal", "Beta"),
)
# The settings that have a value for each term. Every other one is a single value.
_BY_TERM = {"conjugate": ("mean", "precision"), "independent": ("coef",), "multilevel": ("sd",)}
# What a setting may be, by the type of its default.
_KINDS: dict[type, Any] = {bool: bool, int: int, float: int | float}


def prior(text: str | None) -> Any:
    return None if text is None else _read("--prior", text, Prior.known())


def method(text: str | None, guide: str | None = None) -> Any:
    chosen = None if text is None else _read("--method", text, Route.known())
    if guide is None:
        return chosen
    if chosen is None or chosen.name != "svi":
        raise InputError("--guide is a setting of SVI, so it needs --method svi.")
    return replace(chosen, guide=guide.lower().replace("-", "_"))


def family(text: str) -> Any:
    if "(" in text:
        return _read("--family", text, Family.known())
    return text.lower().replace("-", "_")


def _read(flag: str, text: str, known: dict[str, Any]) -> Any:
    try:
        node = ast.parse(text.strip(), mode="eval").body
        call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
        return _call(call, known)
    except (SyntaxError, RecursionError) as error:
        raise InputError(
            f"Cannot read {flag} {quoted(text, 200)}. Write a name, or name(setting=value, ...), "
            'with quotes round any term that is not a plain word, as in {"log(x)": 1, "*": 0}.'
        ) from error
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{flag} {quoted(text, 200)}: {error}") from error


def _call(node: ast.Call, known: dict[str, Any]) -> Any:
    typed = ast.unparse(node.func)
    name = {name.replace("_", ""): name for name in known}.get(typed.lower().replace("_", ""))
    if name is None:
        raise ValueError(
            f"{quoted(typed)} is not one of {', '.join(known)}.{suggestion(typed, known)}"
        )
    keywords = {str(keyword.arg): _value(keyword.value) for keyword in node.keywords}
    build, values = known[name], list(map(_value, node.args))
    _check_settings(name, build, values, keywords)
    return build(*values, **keywords)


def _check_settings(
    name: str, build: Callable[..., Any], values: list[Any], keywords: dict[str, Any]
) -> None:
    every = signature(build).parameters
    parameters = {key: each for key, each in every.items() if each.kind != each.VAR_KEYWORD}
    if len(parameters) < len(every):  # the rest are distributions, which `check` meets later
        keywords = {
            k: v for k, v in keywords.items() if k in parameters or not hasattr(v, "log_prob")
        }
    given = dict(zip(parameters, values, strict=False)) | keywords
    needed = [key for key, each in parameters.items() if each.default is each.empty]
    for key, value in given.items():
        if key not in parameters:
            raise ValueError(
                f"there is no setting {quoted(key)}.{suggestion(key, parameters)} "
                f"The settings are {', '.join(parameters) or 'none'}."
            )
        default = parameters[key].default
        kinds = _KINDS.get(type(default), object)
        by_term = isinstance(value, dict) and key not in _BY_TERM.get(name, ())
        if by_term or not isinstance(value, kinds):
            sample = "half_normal(1)" if key in ("sigma", "dispersion") else 10
            example = str(default).lower() if isinstance(default, int | float | str) else sample
            what = "whole number" if kinds is int else "value" + " for all the terms" * by_term
            remedy = f"true or {key}=false" if kinds is bool else example
            raise ValueError(f"{key} takes one {what}. Write it as {key}={remedy}.")
    if len(values) > len(parameters) or not given.keys() >= set(needed):
        raise ValueError(
            f"its settings are {', '.join(parameters) or 'none'}, and it needs "
            f"{', '.join(f'{key}=...' for key in needed) or 'none'}."
        )


def _distribution(name: str) -> Callable[..., Any]:
    from numpyro import distributions

    def build(*values: float, **named: float) -> Any:
        # Whole numbers would give a distribution of integer type.
        floats = {key: float(value) for key, value in named.items()}
        return getattr(distributions, name)(*map(float, values), **floats, validate_args=True)

    own = signature(getattr(distributions, name)).parameters
    numbers = [each for key, each in own.items() if key != "validate_args"]
    build.__signature__ = Signature(numbers)  # type: ignore[attr-defined]
    return build


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Call():
            known = {name.lower(): _distribution(name) for name in DISTRIBUTIONS}
            return _call(
                node, known | {name: Prior.known()[name] for name in ("weak", "independent")}
            )
        case ast.Dict(keys, values):
            return {_term(key): _value(value) for key, value in zip(keys, values, strict=True)}
        case ast.List(items):
            return [_value(item) for item in items]
        case ast.Name("weak"):
            return Prior.known()["weak"]()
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
