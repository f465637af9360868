"""The `bayesjax` command. Nothing here loads JAX or a table library until a command needs it."""


def main() -> None:
    from bayesjax.cli.app import app
    from bayesjax.storage.temporary import clear_abandoned, remove_on_signals

    remove_on_signals()
    clear_abandoned()
    app(prog_name="bayesjax")
