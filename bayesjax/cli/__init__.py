"""The `bayesjax` command. Nothing here loads JAX or a table library until a command needs it."""


def main() -> None:
    from bayesjax.cli.app import app

    app(prog_name="bayesjax")
