"""The characters of strings as whole numbers, for which ONNX has no operator.

A regular expression can tell one bit of a string. So each word is copied once for each of its characters,
behind a marker of that character's place, and one expression for each bit of a character's number reads all
the copies. Everything after that is arithmetic, and nothing depends on the runtime's locale or Unicode.
"""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from bitstore.kernels.draws import draws
from bitstore.kernels.terms import character_classes
from bitstore.model.onnx.graph import Tensor

NOTHING, FIRST_LISTED = 0, 4
"""The number that pads, and the first of a listed character. Between them are those of the three classes."""
LONGEST_FOLD = 3
# Latin, Greek and Cyrillic letters, punctuation, signs such as ™, ligatures, and full-width ASCII.
_USUAL = (
    *((0, 0x24F), (0x370, 0x45F), (0x1680, 0x1680), (0x2000, 0x206F), (0x20AC, 0x20AC), (0x2116, 0x2126)),
    *((0x3000, 0x3000), (0xFB00, 0xFB06), (0xFF01, 0xFF5E)),
)
_LAST_CHANGED = 0x2FFFF
"""No later character is changed by normalisation."""
_SIGNS = range(0x600, 0x10A0)
"""Arabic and the scripts of South Asia."""
_STEP = 8


def fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _is_inert(points: range) -> bool:
    """Whether none of these code points decomposes, combines or has a case, as in most of Unicode."""
    text = np.array(points, "<u4").tobytes().decode("utf-32-le", "surrogatepass")
    is_plain = unicodedata.is_normalized("NFKD", text) and text.casefold() == text
    return is_plain and not any(map(unicodedata.combining, text))


@cache
def _unicode() -> tuple[set[int], set[int]]:
    """The code points that folding changes or moves, and those that it may join to the one before."""
    changed, joining = set(), {*range(0x1161, 0x1176), *range(0x11A8, 0x11C3)}  # Hangul's vowels and finals
    blocks = (range(start, start + 256) for start in range(0, _LAST_CHANGED, 256))
    for point in (point for block in blocks if not _is_inert(block) for point in block):
        if fold(character := chr(point)) != character or unicodedata.combining(character):
            changed.add(point)
        parts = unicodedata.decomposition(character).split()
        if len(parts) == 2 and "<" not in parts[0] and unicodedata.is_normalized("NFC", character):
            joining.add(int(parts[1], 16))
    joining |= {each for each in changed if ord(unicodedata.normalize("NFKD", chr(each))[0]) in joining}
    return changed, joining


def one_of(points: Any) -> str:
    """A regular expression for any of these code points."""
    points = np.sort(np.asarray(points, np.int64))
    points = points[(points < 0xD800) | (points > 0xDFFF)]
    firsts, lasts = points[np.diff(points, prepend=-2) > 1], points[np.diff(points, append=2**32) > 1]

    def spell(point: int) -> str:
        return rf"\x{{{point:x}}}" if point < 0xA0 else chr(point)

    runs = zip(firsts.tolist(), lasts.tolist(), strict=True)
    ranges = "".join(spell(first) + f"-{spell(last)}" * (last > first) for first, last in runs)
    return f"[{ranges}]" if ranges else r"[^\x00-\x{10ffff}]"


SPACES = one_of([point for point in range(0x3001) if chr(point).isspace()]) + "*"


def any_case(words: Iterable[str]) -> str:
    """A regular expression for these words, with spaces around them and their ASCII letters in any case."""
    spelled = ("".join(one_of([ord(c), ord(c.upper())]) for c in word) for word in sorted(words))
    return f"{SPACES}(?:{'|'.join(spelled)}){SPACES}"


class Characters(NamedTuple):
    """The characters of some strings, end to end. Each string has a space before and after it."""

    numbers: Tensor
    owners: Tensor
    """The string that each character belongs to."""
    unreadable: Tensor
    """For each string, whether it could not be read, and stands here as an empty one."""


def repeat(counts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For runs of these positive lengths: each item's run, its place in the run, and each run's start."""
    starts, total = counts.cumsum(exclusive=1), counts.reduce("Sum", 0)
    places = counts.graph.op("Range", 0, total, 1)
    runs = (places * 0).op("ScatterElements", starts, counts.at_most(1)).cumsum() - 1
    return runs, places - starts.take(runs), starts


class Alphabet:
    """Numbers the usual characters and those of some texts. Any other is known only by its class."""

    def __init__(self, texts: Sequence[str], longest_word: int) -> None:
        own = "".join(set("".join(texts)))
        listed = {chr(point) for first, last in _USUAL for point in range(first, last + 1)}
        listed |= {*own, *own.upper(), *own.title()}
        listed |= {part for character in listed for part in fold(character)}
        self.listed, self.longest_word = sorted(listed), longest_word
        self.numbers = {character: number for number, character in enumerate(self.listed, FIRST_LISTED)}
        self.weights = draws(0, np.arange(max(map(len, texts), default=0) + 16)).view(np.int64)
        """A text's hash is the sum of its characters' numbers, each times the weight of its place."""

    def table(self, function: Callable[[str], Any], other: Any = False) -> np.ndarray:
        """A function of each character, by its number."""
        return np.array([*[other] * FIRST_LISTED, *map(function, self.listed)])

    @cached_property
    def classes(self) -> np.ndarray:
        """The class of each number, as `split_terms` has them."""
        classes = character_classes()
        listed = classes[np.minimum([*map(ord, self.listed)], len(classes) - 1)]
        return np.concatenate([[0], range(FIRST_LISTED - 1), listed]).astype(np.int64)

    @cached_property
    def folds(self) -> np.ndarray:
        """For each number, those of its character in compatibility form and without case, padded."""
        folds = np.full((len(self.classes), LONGEST_FOLD), NOTHING)
        folds[:FIRST_LISTED, 0] = range(FIRST_LISTED)
        for character, number in self.numbers.items():
            parts = [self.numbers.get(part, 1) for part in fold(character)[:LONGEST_FOLD]]
            folds[number, : len(parts)] = parts
        return folds

    def hash(self, text: str) -> int:
        numbers = np.array([self.numbers[character] for character in text], np.int64)
        return int(numbers @ self.weights[: len(text)])

    def weigh(self, numbers: Tensor, places: Tensor) -> Tensor:
        return numbers * places.at_most(len(self.weights) - 1).of(self.weights)

    def hash_rows(self, rows: Tensor) -> Tensor:
        """`hash` for each row of a matrix of numbers, in which NOTHING may stand anywhere."""
        # A reduction may round or saturate whole numbers, where a running sum wraps around.
        return self.weigh(rows, rows.at_most(1).cumsum(1, exclusive=1)).cumsum(1).take(-1, axis=1)

    def strip(self, rows: Tensor, strips: Callable[[str], bool], left: bool = True) -> Tensor:
        """The rows with NOTHING for those characters at their ends."""
        is_kept = self.table(lambda character: not strips(character), True).astype(np.int64)
        is_kept[NOTHING] = 0
        kept = rows.of(is_kept)
        rows = rows * kept.cumsum(1, reverse=1).at_most(1)
        return rows * kept.cumsum(1).at_most(1) if left else rows

    def _unreadable(self) -> str:
        """Matches a text whose folding is not that of its characters one by one, or that has a long word."""
        changed, joining = _unicode()
        known = {
            ord(c) for c in self.listed if len(fold(c)) <= LONGEST_FOLD and self.numbers.keys() >= {*fold(c)}
        }
        # Signs such as Bengali's long a join only a few letters, and are common after the others.
        signs = {point for point in known & joining if point in _SIGNS}
        faults = [one_of([*(changed - known | joining - signs)]), f"[^ ]{{{self.longest_word + 1}}}"]
        for sign in map(chr, sorted(signs)):
            letters = (c for c in self.listed if ord(c) in _SIGNS and not unicodedata.combining(c))
            apart = [*range(128), *(ord(c) for c in letters if fold(c + sign) == c + sign)]
            faults.append(f"[^{one_of(apart)[1:]}{sign}")
        # Normalisation sorts the marks that follow each other.
        forms = {point: unicodedata.normalize("NFKC", chr(point)) for point in known - joining | signs}
        ranks = {point: [*map(unicodedata.combining, form)] for point, form in forms.items()}
        for rank in sorted({each[0] for each in ranks.values()} - {0}):
            before = [point for point, each in ranks.items() if each[-1] > rank]
            faults.append(one_of(before) + one_of([p for p, each in ranks.items() if each[0] == rank]))
        return f"(?s).*(?:{'|'.join(faults)}).*"

    def _spell(self, words: Tensor, places: Tensor) -> Tensor:
        """The number of the character at each place of each word."""
        steps, skip = range(self.longest_word // _STEP + 2), ""
        for step in reversed(steps):
            skip = f"(?:{skip}.{{{_STEP}}}|{step},)" if skip else f"{step},"
        markers = [f"{-(-at // _STEP)}," + "_" * (-at % _STEP) for at in range(self.longest_word + 1)]
        # The commonest class of the characters that are not listed needs no bit.
        numbers = np.pad(character_classes().astype(np.int64) + 1, (0, 0x110000 - 0x40001), "edge")
        numbers[[*map(ord, self.listed)]] = [*self.numbers.values()]
        usual, marked = numbers[-1], words.preceded_by(places.of(markers))
        points = np.flatnonzero(numbers != usual)
        codes = numbers[points] ^ usual
        bits = [
            f"(?s){skip}{one_of(points[codes >> bit & 1 > 0])}.*"
            for bit in range(len(self.classes).bit_length())
        ]
        return _from_bits(marked, bits) ^ usual

    def read(self, strings: Tensor) -> Characters:
        """Read a list of strings. Each distinct word is spelled once."""
        graph, unreadable = strings.graph, strings.matches(self._unreadable())
        spaced = unreadable.choose("", strings).preceded_by(" ")
        table, counts = graph.ops("StringSplit", [spaced], [object, np.int64], delimiter=" ")
        owners, places, _ = repeat(counts)
        words = table.op("GatherND", graph.concat([owners.expand(), places.expand()]))
        distinct, _, kinds = graph.ops("Unique", [words], [object, np.int64, np.int64])
        halves = (2**bit for bit in range(self.longest_word.bit_length()))
        bits = [f"(?s)(?:.{{{n}}}.{{{n}}})*.{{{n}}}.{{0,{n - 1}}}" for n in halves]
        lengths = _from_bits(distinct, bits) + 1
        spelled, places, starts = repeat(lengths)
        numbers = self._spell(distinct.followed_by(" ").take(spelled), places)
        word_of, places, _ = repeat(lengths.take(kinds))
        numbers = numbers.take(starts.take(kinds).take(word_of) + places)
        return Characters(numbers, owners.take(word_of), unreadable)

    def read_rows(self, strings: Tensor) -> tuple[Tensor, Tensor]:
        """A row of numbers for each string without the spaces around it, and which are unreadable."""
        numbers, owners, unreadable = self.read(strings)
        counts = strings.filled(np.int64(0)).op("ScatterElements", owners, owners * 0 + 1, reduction="add")
        places = strings.graph.concat([owners.expand(), repeat(counts)[1].expand()])
        width = strings.graph.concat([counts, [1]], axis=0).reduce("Max", 0, keep=True)
        rows = strings.filled(np.int64(NOTHING), width)
        return self.strip(rows.op("ScatterND", places, numbers), str.isspace), unreadable


def _from_bits(strings: Tensor, patterns: Sequence[str]) -> Tensor:
    """For each string, the number whose bit i says whether it matches pattern i."""
    bits = strings.graph.concat([strings.matches(pattern).expand(0) for pattern in patterns], axis=0)
    return (bits.cast(np.int64) * (1 << np.arange(len(patterns)))[:, None]).reduce("Sum", 0)


def wrapped(number: int) -> int:
    """A whole number as int64 holds it."""
    return (number + 2**63) % 2**64 - 2**63
