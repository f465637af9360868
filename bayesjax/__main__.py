"""`python -m bayesjax` is the `bayesjax` command."""

from bayesjax.cli import main

if __name__ == "__main__":
    main()
