"""`python -m tritlab`."""

from tritlab.cli import main

if __name__ == "__main__":
    main()
