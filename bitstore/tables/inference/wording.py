"""Whether texts are made of words, as names and reviews are, or are codes such as `C-0042` and hashes."""

import re
import statistics
from dataclasses import dataclass

# Scripts that put no spaces between words: Thai to Myanmar, Khmer, Japanese and Chinese.
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]{1,2}")
_TOKEN = re.compile(r"[^\s\x21-\x2f\x3a-\x40\x5b-\x60\x7b-\x7e]+")
_NO_WORD = re.compile(r"\d|[a-z][A-Z]{2}|[a-z][A-Z][a-z]?[A-Z]")
_SAMPLE_SIZE = 300


@dataclass(frozen=True)
class Wording:
    """What a sample of distinct texts looks like once every token with a digit is taken out."""

    mean_words: float
    is_wordy: bool

    @classmethod
    def of(cls, texts: list[str]) -> "Wording":
        texts = texts[:: len(texts) // _SAMPLE_SIZE + 1]
        words = [_words(text[:200]) for text in texts]
        if (n_different := len(set(words) - {()})) < 2:  # Such as Customer 17.
            return cls(0, False)
        mean_words, varied = statistics.fmean(map(len, words)), 2 * n_different >= len(texts)
        if any(" " in text or not text.isascii() for text in texts):
            return cls(mean_words, mean_words >= 2 or (varied and mean_words >= 0.7))
        return cls(mean_words, varied and mean_words >= 0.7 and not _are_codes(texts))

    @property
    def is_prose(self) -> bool:
        return self.is_wordy and self.mean_words >= 4


def _words(text: str) -> tuple[str, ...]:
    if not text.isascii():
        text = _UNSPACED.sub(r" \g<0> ", text)
    return tuple(
        token for token in _TOKEN.findall(text) if len(token.encode()) > 1 and not _NO_WORD.search(token)
    )


def _are_codes(texts: list[str]) -> bool:
    """For texts with no spaces: those of one length, those in capitals, and email addresses."""
    return (
        len(set(map(len, texts))) == 1 or all(map(str.isupper, texts)) or all("@" in text for text in texts)
    )
