from dataclasses import dataclass

import numpy as np
import pytest

import bitstore
from bitstore import BitMatrix


@dataclass
class Problem:
    """Random cuts of four hidden columns. The last third of the rows is for testing."""

    bits: np.ndarray
    targets: dict

    def __post_init__(self):
        self.X = BitMatrix.from_bits(self.bits)
        self.n_train = 2 * len(self.bits) // 3
        self.train, self.test = self.X[: self.n_train], self.X[self.n_train :]

    def y(self, kind):
        return self.targets[kind][: self.n_train]

    def truth(self, kind):
        return self.targets[kind][self.n_train :]

    def features(self, encoding):
        """The training and test features, by the definition of the encoding."""
        size = 1 if encoding == "bits" else int(encoding.removeprefix("words"))
        padded = np.pad(self.bits, ((0, 0), (0, -self.bits.shape[1] % size))).reshape(
            len(self.bits), -1, size
        )
        numbers = self.bits.astype(float) if size == 1 else padded @ 2.0 ** np.arange(-size, 0)
        return numbers[: self.n_train], numbers[self.n_train :]


@pytest.fixture(scope="session")
def problem():
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(360, 4))
    bits = hidden @ rng.normal(size=(4, 150)) + rng.normal(size=150) > 0
    signal = hidden[:, 0] + hidden[:, 1] + 0.2 * rng.normal(size=len(hidden))
    targets = {
        "two": np.where(signal > 0, "yes", "no"),
        "three": np.array(["mid", "low", "high"])[np.digitize(signal, [-0.6, 0.6])],
        "number": 50 + 10 * signal,
    }
    return Problem(bits.astype(np.uint8), targets)


@pytest.fixture
def reloaded(tmp_path):
    def reload(model):
        bitstore.save(model, tmp_path / "saved.model", overwrite=True)
        return bitstore.load(tmp_path / "saved.model")

    return reload
