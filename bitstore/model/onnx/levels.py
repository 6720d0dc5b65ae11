"""The codes of categories, as `Coder` finds them, and the numbers that stand among words.

A cell that is a level is one lookup. Only for the others are the characters read, and reduced to what decides
their code: the trimmed text, the number, or the loose key and the pattern of capitals. The `Coder` itself
fills the tables for those. Where they do not decide it, the code is UNDECIDED.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from decimal import Decimal
from itertools import product

import numpy as np
import pyarrow as pa

from bitstore.model.onnx.characters import FIRST_LISTED, NOTHING, SPACES, Alphabet, fold, wrapped
from bitstore.model.onnx.graph import Tensor
from bitstore.schema import UNSEEN, Column, Rules
from bitstore.tables.cells.arrays import BLANKS, NA_WORDS, TRUTH
from bitstore.tables.cells.levels import LONGEST_UNIT, Coder, canonical, hidden, is_hidden, loose_key
from bitstore.tables.cells.numbers import number_in, number_pattern

UNDECIDED = -3
LONGEST_WORD = 127
_COLUMN = wrapped(0x9E3779B97F4A7C15)
_LOWER, _UPPER, _CAPITAL, _MIXED, _ODD = range(5)
"""The patterns of capitals. An odd text may hold a unit such as mW, or letters that folding rewrites."""
_HAS_UNIT = r"(?s)(?:.*[^a-zA-Z])?[a-zµ][A-Z][a-z]{0,2}(?:[^a-zA-Z].*)?"
_ANY_NUMBER = rf"{SPACES}[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d{{1,3}})?{SPACES}"
_CASTABLE = r" *[-+]?(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40})(?:[eE][-+]?\d\d?)? *"
_EXACT = r" *[-+]?(?:[\d.]{1,15}|\d{1,15}\.0*) *"
"""No two such numbers share a double."""
_PADDED = r" *\d+\.\d*[1-9]0+ *"


def _cast(cells: Tensor) -> Tensor:
    """The values of plain numbers, and NaN for other cells."""
    is_plain = cells.matches(_CASTABLE)
    words, _ = cells.graph.ops("StringSplit", [is_plain.choose(cells, "0")], [object, np.int64])
    return is_plain.choose(words.op("Reshape", cells.op("Shape")).cast(np.float64) + 0.0, np.nan)


def read_numbers(cells: Tensor, known: dict[str, float], style: str, rules: Rules) -> tuple[Tensor, Tensor]:
    """The values of cells that may be words, and the mask of numbers such as $5k that are not `known`."""
    listed, values = cells.look_up(known, np.inf), _cast(cells)
    grammar = "|".join(number_pattern(mark, rules)[1:-1] for mark in sorted({".", style}))
    unread = values.op("IsNaN") & cells.matches(f"{SPACES}(?:{grammar}){SPACES}|(?s:.*[\uff00-\uff3f].*)")
    unread = unread | cells.matches(r" *[-+]?\d*\..*") if style == "," else unread
    return listed.op("IsInf").choose(values, listed), listed.op("IsInf") & unread


def read_codes(cells: Tensor, columns: Sequence[Column], rules: Rules) -> Tensor:
    """The int64 codes of a matrix of strings, with one of these columns in each of its own."""
    graph, exact = cells.graph, dict[str, int]()
    for place, column in enumerate(columns):
        exact |= {f"{place}:{text}": code for text, code in _spellings(column, rules).items()}
    codes = cells.preceded_by([f"{place}:" for place in range(len(columns))]).look_up(exact, UNDECIDED)

    def respelled() -> list[Tensor]:
        places = codes.equals(UNDECIDED).op("NonZero").op("Transpose")
        found = _Respelled(columns, rules, cells.op("GatherND", places), places.take(1, axis=1)).codes()
        return [codes.op("ScatterND", places, found)]

    return graph.when(codes.op("ReduceMin", keepdims=0).equals(UNDECIDED), respelled, codes)[0]


def _spellings(column: Column, rules: Rules) -> dict[str, int]:
    """The codes of the levels, of the blanks, and of the usual ways to write a truth value."""
    usual = [*BLANKS, "0", "1", *(case(word) for word in TRUTH for case in (str, str.upper, str.title))]
    texts = [text for text in (*column.levels, *usual) if not is_hidden(text)]
    codes = Coder.of(column, rules)(pa.array(texts)).tolist()
    return {text: code for text, code in zip(texts, codes, strict=True) if code != UNSEEN}


class _Respelled:
    """A list of cells that are no level as they stand, with the place of each one's column."""

    def __init__(self, columns: Sequence[Column], rules: Rules, cells: Tensor, places: Tensor) -> None:
        self.columns, self.rules, self.cells, self.places = columns, rules, cells, places
        self.coders = [Coder.of(column, rules) for column in columns]
        self.levels = [[text for text in column.levels if not is_hidden(text)] for column in columns]
        texts = [each for levels in self.levels for text in levels for each in (text, fold(text))]
        self.alphabet = Alphabet(texts, LONGEST_WORD)
        self.rows, self.unreadable = self.alphabet.read_rows(cells)
        self.salts = places * _COLUMN
        self.is_number, self.values = cells.matches(_ANY_NUMBER), _cast(cells)
        self.is_exact = cells.matches(_EXACT)
        self.is_version = cells.matches(_PADDED) & places.of([coder.versions for coder in self.coders])

    def _look_up(self, keys: Tensor, tables: Sequence[dict[int, int]], default: int) -> Tensor:
        """Each key's value in its own column's table."""
        salted = {
            wrapped(key + place * _COLUMN): value
            for place, table in enumerate(tables)
            for key, value in table.items()
        }
        return (keys + self.salts).look_up(salted, default)

    def codes(self) -> Tensor:
        """Each step overrules those before it, so they come in the reverse of `Coder.code`'s order."""
        alphabet, keys = self.alphabet, self._loose_keys()
        codes = self.is_number.choose(self._by_value(), self._by_key(keys))
        if any(is_hidden(text) for column in self.columns for text in column.levels):
            codes = self._by_digest(codes, keys)
        hashes = alphabet.hash_rows(self.rows)
        words = sorted(
            {"".join(each) for word in (*NA_WORDS, *TRUTH) for each in product(*map(_cases, word))}
        )
        answers = np.array([[*map(coder.code, words)] for coder in self.coders], np.int32)
        found = hashes.look_up({alphabet.hash(word): at for at, word in enumerate(words)}, -1)
        known = (self.places * len(words) + found).of(answers.ravel()).cast(np.int64)
        codes = (found < 0).choose(codes, known)
        tables = [
            {alphabet.hash(text): code for text, code in _spellings(c, self.rules).items()}
            for c in self.columns
        ]
        trimmed = self._look_up(hashes, tables, UNSEEN)
        return self.unreadable.choose(UNDECIDED, trimmed.equals(UNSEEN).choose(codes, trimmed))

    def _loose_keys(self) -> Tensor:
        """The rows of `loose_key`."""
        alphabet = self.alphabet
        is_dropped = alphabet.table(lambda character: character.isspace() or character == "_")
        keys = self.rows.of(np.where(is_dropped[alphabet.folds], NOTHING, alphabet.folds)).op("Flatten")
        return alphabet.strip(alphabet.strip(keys, ".,;".__contains__, left=False), "'\"".__contains__)

    def _capitals(self) -> Tensor:
        def holds(test: Callable[[str], bool]) -> Tensor:
            return self.rows.of(self.alphabet.table(test).astype(np.int64))

        uppers, letters = holds(str.isupper), holds(str.isalpha)
        n_upper, n_lower = uppers.reduce("Sum"), holds(str.islower).reduce("Sum")
        starts_upper = (uppers * letters.cumsum(1).equals(1).cast(np.int64)).reduce("Sum") > 0
        pattern = (n_upper.equals(1) & starts_upper).choose(_CAPITAL, _MIXED)
        pattern = n_upper.equals(0).choose(_LOWER, n_lower.equals(0).choose(_UPPER, pattern))
        return (self.cells.matches(_HAS_UNIT) | (holds(_is_odd).reduce("Sum") > 0)).choose(_ODD, pattern)

    def _by_key(self, keys: Tensor) -> Tensor:
        answers, tables = [[UNSEEN] * (_ODD + 1)], []
        for coder, levels in zip(self.coders, self.levels, strict=True):
            own = sorted({*map(loose_key, levels)})
            tables.append({self.alphabet.hash(key): at for at, key in enumerate(own, len(answers))})
            answers += [_answers(coder, key) for key in own]
        found = self._look_up(self.alphabet.hash_rows(keys), tables, 0)
        return (found * (_ODD + 1) + self._capitals()).of(np.array(answers, np.int32).ravel()).cast(np.int64)

    def _by_value(self) -> Tensor:
        numbers: dict[float, int] = {}
        tables = []
        for coder, levels in zip(self.coders, self.levels, strict=True):
            own = [number for number in map(number_in, levels) if number is not None]
            counts = Counter(map(float, own))
            # 0 and 1 may be a column's false and true. The sign keeps a number from being a level's text.
            answers = {value: coder.respelled(f"{Decimal(repr(value)):+f}") for value in {0.0, 1.0, *counts}}
            doubtful = (n for n in own if counts[float(n)] > 1 or Decimal(repr(float(n))) != n)
            answers |= dict.fromkeys(map(float, doubtful), UNDECIDED)
            tables.append({numbers.setdefault(v, len(numbers)): c for v, c in answers.items() if c != UNSEEN})
        codes = self._look_up(self.values.look_up(numbers, -1), tables, UNSEEN)
        is_unread = self.values.op("IsNaN") & self.places.of([bool(table) for table in tables])
        codes = (is_unread | ~(self.is_exact | codes.equals(UNSEEN))).choose(UNDECIDED, codes)
        return self.is_version.choose(UNSEEN, codes)

    def _by_digest(self, codes: Tensor, keys: Tensor) -> Tensor:
        """Take in the hidden levels, by the digests that the model has of their meanings and their texts."""
        graph, texts, meanings = codes.graph, [], []
        for column in self.columns:
            own = {text: code for code, text in enumerate(column.levels) if is_hidden(text)}
            counts, is_number = Counter(text[:-16] for text in own), hidden("0")[:2]
            texts.append({_digest(text[-16:]): code for text, code in own.items()})
            alone = {text: code for text, code in own.items() if counts[text[:-16]] == 1}
            meanings.append({_digest(t[2:-16]) + t.startswith(is_number): code for t, code in alone.items()})
        is_whole = self.is_exact & self.values.equals(self.values.op("Floor"))
        number = _left_aligned(_normalized(self.cells, is_whole.choose(self.values, 0)))
        meaning = self.is_number.expand().choose(number, _left_aligned(self._bytes(keys)))
        text = _left_aligned(self._bytes(self.rows))
        digests = _blake2b(graph.concat([meaning, text], axis=0)).reshape(2, -1)

        by_meaning = self._look_up(digests.take(0) + self.is_number.cast(np.int64), meanings, UNSEEN)
        by_meaning = (self.is_number & ~is_whole).choose(UNDECIDED, by_meaning)
        has_hidden, is_long = self.places.of([*map(bool, texts)]), self.rows.at_most(1).reduce("Sum") > 1
        codes = (has_hidden & codes.equals(UNSEEN) & is_long & ~self.is_version).choose(by_meaning, codes)
        by_text = self._look_up(digests.take(1), texts, UNSEEN)
        is_unlisted = ((self.rows > NOTHING) & (self.rows < FIRST_LISTED)).reduce("Max")
        is_cut = meaning.take(-1, axis=1).at_least(text.take(-1, axis=1)) > _NO_BYTE
        codes = by_text.equals(UNSEEN).choose(codes, by_text)
        return (has_hidden & (is_unlisted | is_cut)).choose(UNDECIDED, codes)

    def _bytes(self, rows: Tensor) -> Tensor:
        """The UTF-8 of each row, with _NO_BYTE anywhere."""
        table = self.alphabet.table(lambda c: [*c.encode(), *[_NO_BYTE] * 3][:4], [_NO_BYTE] * 4)
        return rows.of(table.astype(np.int16)).op("Flatten").cast(np.int64)


def _cases(character: str) -> set[str]:
    return {character, character.upper()}


def _is_odd(character: str) -> bool:
    """Whether the character is more than the small or the capital form of the one that it folds to."""
    small = fold(character)
    return len(small) > 1 or character not in (small, small.upper()) or canonical(character) != character


def _answers(coder: Coder, key: str) -> list[int]:
    """The code of a text with this loose key, for each pattern of capitals."""
    if len(key) < 2:
        return [UNSEEN] * _ODD + [UNDECIDED]
    letters = [at for at, character in enumerate(key) if character.isalpha()] or [0]
    capital = key[: letters[0]] + key[letters[0]].upper() + key[letters[0] + 1 :]
    # The key ignores the quotes and stops, which keep the text from being a level or a number.
    spellings = [f"'{text}' ;;" for text in (key, key.upper(), capital)]
    codes = {text: coder.respelled(text) if loose_key(text) == key else UNDECIDED for text in {*spellings}}
    lower, upper, capitalised = map(codes.__getitem__, spellings)
    is_word = len(letters) > LONGEST_UNIT and lower != UNSEEN
    return [lower, upper, capitalised, lower if is_word else UNDECIDED, UNDECIDED]


# The digests of `hidden`, for texts of one block.

_BLOCK, _NO_BYTE = 128, -1
_IV = (
    *(0x6A09E667F3BCC908, 0xBB67AE8584CAA73B, 0x3C6EF372FE94F82B, 0xA54FF53A5F1D36F1),
    *(0x510E527FADE682D1, 0x9B05688C2B3E6C1F, 0x1F83D9ABFB41BD6B, 0x5BE0CD19137E2179),
)
_SIGMA = (
    "0123456789abcdef ea489fd61c02b753 b8c052fdae367194 7931dcbe265a40f8 905724afe1bc683d "
    "2c6a0b834d75fe19 c51fed4a0763928b db7ec13950f4862a 6fe9b308c2d714a5 a2847615fb9e3cd0"
)


def _digest(hexadecimal: str) -> int:
    return int.from_bytes(bytes.fromhex(hexadecimal), "little", signed=True)


def _normalized(cells: Tensor, values: Tensor) -> Tensor:
    """The bytes of `str(Decimal(value).normalize())` for whole numbers of up to 15 digits: 1200 is 1.2E+3."""
    powers, size = 10 ** np.arange(15), values.op("Abs").cast(np.int64).expand()
    exponent = (size > powers[1:] - 1).cast(np.int64).reduce("Sum", keep=True)
    digits = size * exponent.of(powers[::-1]) // powers[::-1] % 10
    shown = (digits.cumsum(1, reverse=1) > 0).choose(digits + ord("0"), _NO_BYTE)
    is_round = (size % 10).equals(0) & (size > 0)
    parts = [
        cells.matches(" *-.*").expand().choose(ord("-"), _NO_BYTE),
        digits[:, :1] + ord("0"),
        (is_round & (shown[:, 1:2] > _NO_BYTE)).choose(ord("."), _NO_BYTE),
        shown[:, 1:],
        is_round.choose([*b"E+"], _NO_BYTE),
        (is_round & (exponent > 9)).choose(ord("1"), _NO_BYTE),
        is_round.choose(exponent % 10 + ord("0"), _NO_BYTE),
    ]
    return cells.graph.concat(parts)


def _left_aligned(rows: Tensor) -> Tensor:
    """A block and one more byte of each row, with _NO_BYTE at the end alone."""
    places = (rows > _NO_BYTE).cast(np.int64).cumsum(1, exclusive=1).at_most(_BLOCK)
    block = rows.filled(np.int64(_NO_BYTE), [_BLOCK + 1])
    return block.op("ScatterElements", places, rows, axis=1, reduction="max")


def _blake2b(rows: Tensor) -> Tensor:
    """Each row's 8-byte BLAKE2b digest (RFC 7693), as a little-endian int64."""
    graph, rows = rows.graph, rows[:, :_BLOCK]
    words = (rows.at_least(0).reshape(0, 16, 8) * 256 ** np.arange(8)).cumsum(2).take(-1, axis=2)
    start = np.array([*map(wrapped, (_IV[0] ^ 0x01010008, *_IV[1:], *_IV[:6], ~_IV[6], _IV[7]))])
    lengths = (rows > _NO_BYTE).cast(np.int64).reduce("Sum")
    state = (lengths * (np.arange(16) == 12)[:, None]) ^ start[:, None]

    def half_round(*tensors: Tensor) -> list[Tensor]:
        """Mix the four columns, and turn the rows so that the diagonals become columns, or back."""
        a, b, c, d, message, turns = tensors
        for half, (first, second) in enumerate(((32, 24), (16, 63))):
            a = a + b + message.take(np.arange(half, 8, 2))
            c = c + (d := _rotated(d ^ a, first))
            b = _rotated(b ^ c, second)
        return [a, *(row.take(turns.take(at)) for at, row in enumerate((b, c, d)))]

    order = np.array([int(digit, 16) for digit in "".join((_SIGMA.split() * 2)[:12])]).reshape(24, 8)
    turns = [(np.arange(4) + way * np.arange(1, 4)[:, None]) % 4 for way in (1, -1) * 12]
    quarters = [state[at : at + 4] for at in range(0, 16, 4)]
    a, _, c, _ = graph.scan(half_round, quarters, words.op("Transpose").take(order), turns)
    return a.take(0) ^ c.take(0) ^ start[0]


def _rotated(words: Tensor, places: int) -> Tensor:
    return (words >> places) ^ words * wrapped(2 ** (64 - places))
