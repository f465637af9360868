"""The checker that jaxtyping is given. All other annotations are left to mypy."""

from beartype import beartype


def checked(function):
    named = {name: repr(hint) for name, hint in function.__annotations__.items()}
    kept = [name for name, hint in named.items() if "Float[" in hint and "Self" not in hint]
    function.__annotations__ = {name: function.__annotations__[name] for name in kept}
    return beartype(function) if function.__annotations__ else function
