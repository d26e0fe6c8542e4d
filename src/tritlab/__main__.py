"""The `tritlab` command, and `python -m tritlab`."""

import sys


def main() -> None:
    """Run the command line, or explain why an installation without dependencies has none."""
    try:
        from tritlab import cli

        cli.main()
    except ModuleNotFoundError as error:
        if not error.name or error.name.startswith("tritlab"):
            raise
        print(
            f"error: this command needs the package {error.name}, which is not installed. Without its dependencies, "
            'tritlab runs programs from Python only: tritlab.load("model.trit").run(x). For the commands, '
            "install it again without --no-deps.",
            file=sys.stderr,
        )
        sys.exit(2)


if __name__ == "__main__":
    main()
