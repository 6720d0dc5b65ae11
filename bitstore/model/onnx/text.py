"""The terms and the lengths of texts and sets: the rules of `kernels/terms.py`, on whole arrays.

A term is found by a hash of its characters' numbers, to which its column and its kind add a salt.
"""

from collections.abc import Sequence

import numpy as np

from bitstore.kernels.terms import SEPARATOR, UNSPACED
from bitstore.model.onnx.characters import NOTHING, Alphabet, any_case, wrapped
from bitstore.model.onnx.graph import Tensor
from bitstore.tables.cells.arrays import BLANKS

Term = tuple[str, str, str]
"""A column's name, the kind of its feature, and the term."""

# The most characters between two spaces. The expressions for more take longer to load.
LONGEST_WORD, LONGEST_UNSPACED = 255, 999
_COLUMN, _PAIR, _FRAGMENT = map(wrapped, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))
_NO_TERM = 1


def alphabet_for(terms: Sequence[str]) -> Alphabet:
    alphabet = Alphabet(terms, LONGEST_WORD)
    if any(alphabet.classes[alphabet.numbers[c]] == UNSPACED and c.isalpha() for c in set("".join(terms))):
        alphabet.longest_word = LONGEST_UNSPACED
    return alphabet


def _hash(alphabet: Alphabet, kind: str, term: str) -> int:
    if kind == "fragments":
        return alphabet.hash(term) + _FRAGMENT
    is_unspaced = alphabet.classes[alphabet.numbers[term[0]]] == UNSPACED
    *first, last = map(alphabet.hash, term if is_unspaced else term.split(" "))
    return sum(first) * _PAIR + last


def _marks(like: Tensor, rows: Tensor, slots: Tensor, n_slots: int) -> Tensor:
    """A float32 matrix with the rows of `like`, and 1 in these slots. Slot `n_slots` is thrown away."""
    places = like.graph.concat([rows.expand(), slots.expand()])
    marks = like.filled(np.float32(0), [n_slots + 1])
    return marks.op("ScatterND", places, rows.filled(np.float32(1)), reduction="max")[:, :n_slots]


def _words(
    alphabet: Alphabet, numbers: Tensor, classes: Tensor, owners: Tensor
) -> list[tuple[Tensor, Tensor]]:
    """The hashes of the words, and of the pairs of words, with the string that each is in."""
    graph, is_inside, is_unspaced = numbers.graph, classes > SEPARATOR, classes.equals(UNSPACED)
    # The first character is a space, and so is the last.
    changes = ~classes[1:].equals(classes[:-1]) | is_unspaced[1:]
    firsts = (changes & is_inside[1:]).op("NonZero").take(0) + 1
    lasts = (changes & is_inside[:-1]).op("NonZero").take(0)
    edges = graph.concat([[0], changes.op("NonZero").take(0) + 1], axis=0)
    runs = graph.concat([[0], changes.cast(np.int64).cumsum()], axis=0)
    places = runs.row_numbers() - edges.take(runs)
    sums = alphabet.weigh(numbers, places).cumsum()
    hashes, owners, alone = (
        sums.take(lasts) - sums.take(firsts - 1),
        owners.take(firsts),
        is_unspaced.take(firsts),
    )
    touch = firsts[1:].equals(lasts[:-1] + 1)
    is_pair = owners[1:].equals(owners[:-1]) & alone[1:].equals(alone[:-1]) & (touch | ~alone[1:])
    return [(hashes, owners), (is_pair.choose(hashes[:-1] * _PAIR + hashes[1:], _NO_TERM), owners[1:])]


def _fragments(
    alphabet: Alphabet, numbers: Tensor, classes: Tensor, owners: Tensor
) -> list[tuple[Tensor, Tensor]]:
    """The same for each three characters around one of a word, and for each initial."""
    is_inside, weights = classes > SEPARATOR, alphabet.weights
    numbers = is_inside.choose(numbers, alphabet.numbers[" "])
    twos = numbers[:-2] * weights[0] + numbers[1:-1] * weights[1] + _FRAGMENT
    threes = is_inside[1:-1].choose(twos + numbers[2:] * weights[2], _NO_TERM)
    return [
        (threes, owners[1:-1]),
        ((is_inside[1:-1] & ~is_inside[:-2]).choose(twos, _NO_TERM), owners[1:-1]),
    ]


class Texts:
    """Some columns of texts, by name, and all the terms that will be looked for in them."""

    def __init__(self, columns: dict[str, Tensor], vocabulary: Sequence[str]) -> None:
        self.names, self.alphabet = [*columns], alphabet_for(vocabulary)
        self.cells = columns[self.names[0]].graph.concat([*columns.values()])
        cells = self.cells.reshape(-1)
        self.numbers, self.owners, unreadable = self.alphabet.read(cells)
        self.unreadable = unreadable.reshape(-1, len(columns))
        places, is_space = self.owners.row_numbers(), self.numbers.of(self.alphabet.table(str.isspace))
        firsts, lasts = (
            cells.filled(np.int64(far)).op(
                "ScatterElements", self.owners, is_space.choose(far, places), reduction=how
            )
            for far, how in ((2**40, "min"), (-1, "max"))
        )
        self._places = places - firsts.take(self.owners)
        self._lengths = (lasts - firsts + 1).at_least(0).cast(np.float64).reshape(-1, len(columns))

    def length(self, name: str) -> Tensor:
        return self._lengths.take([self.names.index(name)], axis=1)

    def marks(self, terms: Sequence[Term], n_characters: int | None = None) -> Tensor:
        """Which of these terms each row holds, as float32, in its texts or in their first characters."""
        alphabet, numbers, width = self.alphabet, self.numbers, len(self.names)
        if n_characters:
            numbers = (self._places < n_characters).choose(numbers, alphabet.numbers[" "])
        folded = numbers.of(alphabet.folds)
        kept = (folded > NOTHING).op("NonZero")
        numbers, owners = folded.op("GatherND", kept.op("Transpose")), self.owners.take(kept.take(0))
        classes, found = numbers.of(alphabet.classes), []
        for kind in sorted({kind for _, kind, _ in terms}):
            found += {"words": _words, "fragments": _fragments}[kind](alphabet, numbers, classes, owners)
        hashes, owners = (numbers.graph.concat(parts, axis=0) for parts in zip(*found, strict=True))
        known = {
            wrapped(_hash(alphabet, kind, term) + self.names.index(name) * _COLUMN): slot
            for slot, (name, kind, term) in enumerate(terms)
        }
        slots = (hashes + owners % width * _COLUMN).look_up(known, len(terms))
        return _marks(self.cells, owners // width, slots, len(terms))


class Sets:
    """The same for one column of sets. Each row's items are padded with empty strings."""

    def __init__(self, items: Tensor, vocabulary: Sequence[str]) -> None:
        # One more item, since a batch may have none at all.
        self.cells = items.graph.concat([items, items.filled(np.int64(0), [1]).of([""])])
        self.alphabet, self.is_item = alphabet_for(vocabulary), ~self.cells.matches(any_case(BLANKS))
        self.rows, unreadable = self.alphabet.read_rows(self.cells.reshape(-1))
        self.unreadable = unreadable.op("Reshape", self.cells.op("Shape"))

    def length(self, name: str) -> Tensor:
        return self.is_item.cast(np.float64).reduce("Sum", keep=True)

    def marks(self, terms: Sequence[Term], n_characters: int | None = None) -> Tensor:
        alphabet, none = self.alphabet, len(terms)
        hashes = alphabet.hash_rows(self.rows.of(alphabet.folds).op("Flatten"))
        slots = hashes.look_up({alphabet.hash(term): slot for slot, (*_, term) in enumerate(terms)}, none)
        owners = slots.row_numbers() // self.cells.op("Shape").take(1)
        return _marks(self.cells, owners, self.is_item.reshape(-1).choose(slots, none), none)
