import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

import tritlab


@pytest.fixture(scope="session")
def digits():
    x, y = load_digits(return_X_y=True)
    return x[:200], y[:200]


@pytest.fixture(scope="session")
def example(digits):
    return digits[0][:8].reshape(-1, 1, 8, 8).astype(np.float32)


@pytest.fixture(scope="session")
def quantised(example):
    torch.manual_seed(0)
    return tritlab.quantize(tritlab.nets.cnn(8, input_shape=(1, 8, 8)), example)


@pytest.fixture(scope="session")
def program(quantised, example):
    return tritlab.compile(quantised, example)


@pytest.fixture(scope="session")
def program_file(program, tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / "model.trit"
    program.save(path)
    return path
