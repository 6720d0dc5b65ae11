"""Whether texts are made of words, as names and reviews are, or are codes such as `C-0042` and hashes."""

import re
import statistics
from dataclasses import dataclass

# Scripts that put no spaces between words: Thai to Myanmar, Khmer, Japanese and Chinese.
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]{1,2}")
_TOKEN = re.compile(r"[^\s\x21-\x2f\x3a-\x40\x5b-\x60\x7b-\x7e]+")
_DIGIT = re.compile(r"\d")
_RANDOM_CASE = re.compile(r"[a-z][A-Z]{2}|[a-z][A-Z][a-z]?[A-Z]")


@dataclass(frozen=True)
class Wording:
    """What a sample of distinct texts looks like once every token with a digit is taken out."""

    mean_words: float
    variety: float
    """The share of the texts that still differ."""
    n_different: int
    is_regular: bool
    """Whether they have one length and no spaces, as generated codes do."""

    @classmethod
    def of(cls, texts: list[str]) -> "Wording":
        if not texts:
            return cls(0, 0, 0, False)
        words = [_words(text[:300]) for text in texts]
        n_different = len(set(words) - {()})
        is_regular = len(set(map(len, texts))) == 1 and all(
            text.isascii() and " " not in text for text in texts
        )
        return cls(statistics.fmean(map(len, words)), n_different / len(texts), n_different, is_regular)

    @property
    def is_wordy(self) -> bool:
        """`Customer 17` and `user17@example.com` are not, since they differ in a number alone."""
        if self.is_regular or self.n_different < 2:
            return False
        return self.mean_words >= 2 or (self.mean_words >= 0.7 and self.variety >= 0.5)

    @property
    def is_prose(self) -> bool:
        return self.is_wordy and self.mean_words >= 4


def _words(text: str) -> tuple[str, ...]:
    if not text.isascii():
        text = _UNSPACED.sub(r" \g<0> ", text)
    tokens = _TOKEN.findall(text)
    return tuple(
        t for t in tokens if len(t.encode()) > 1 and not (_DIGIT.search(t) or _RANDOM_CASE.search(t))
    )
