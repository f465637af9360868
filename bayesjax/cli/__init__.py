"""The `bayesjax` command. Nothing here loads JAX or a table library until a command needs it."""

import os
from contextlib import suppress


def main() -> None:
    from bayesjax.cli.app import app

    _keep_compiled_code()
    app(prog_name="bayesjax")


def _keep_compiled_code() -> None:
    """Have JAX, when it loads, store what it compiles in the user's cache folder."""
    from platformdirs import user_cache_path

    with suppress(OSError):  # a read-only home costs only time
        if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
            folder = user_cache_path("bayesjax") / "compiled"
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
