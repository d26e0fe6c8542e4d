import pytest

from tritlab.bags.example import synthetic_films


@pytest.fixture(scope="session")
def films():
    return synthetic_films(6)


@pytest.fixture(scope="session")
def new_films():
    return synthetic_films(10, seed=1)
