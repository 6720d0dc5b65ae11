"""The levels of a category: which spellings are one level, and how cells find theirs."""

import hashlib
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from itertools import compress, repeat
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.schema import FULL, MISSING, UNSEEN, Column, Rules
from bitstore.tables.cells.arrays import BLANKS, NA_WORDS, PANDAS_NA, SHEET_ERRORS, TRUTH, as_text, distinct
from bitstore.tables.cells.numbers import WHOLE_WITH_POINT, is_padded, number_in

# Letters of different pairs, such as f and n, are more likely the codes of a category.
_BOOLEAN_WORDS = ({"true", "false", "t", "f"}, {"yes", "no", "y", "n"}, {"true", "false", "yes", "no"})
_HIDDEN_WORD, _HIDDEN_NUMBER = "\0w", "\0n"
_SMALL_PREFIX = re.compile(r"(?<![^\W\d_])[a-zµ][A-Z][a-z]{0,2}(?![^\W\d_])")
"""A unit such as mW or kWh among other words."""
LONGEST_UNIT = 4


def sorted_levels(texts: Iterable[str]) -> list[str]:
    """Numbers by value, then words."""
    numbers, words = [], []
    for text in texts:
        if (number := number_in(text)) is None:
            words.append(text)
        else:
            numbers.append((number, text))
    return [text for _, text in sorted(numbers)] + sorted(words)


def canonical(text: str) -> str:
    """One spelling for what looks the same, and `1` for `1.0`, which one missing cell makes pandas write."""
    if not text.isascii():
        return unicodedata.normalize("NFC", text).replace("\xa0", " ")
    return whole[1] if "." in text and (whole := WHOLE_WITH_POINT.fullmatch(text)) else text


def case_key(text: str) -> str:
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).casefold()


def loose_key(value: Any) -> str:
    """The text without case, spacing or a final stop. Signs stay, since A+ and A- are different grades."""
    return "".join(case_key(str(value)).replace("_", " ").split()).rstrip(".,;").strip("'\"")


def _groups(texts: Sequence[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    """The texts that share their key with another."""
    # Hashes, since the keys of a million levels would take as much memory again.
    hashes = np.fromiter(map(hash, map(key, texts)), np.int64, len(texts))
    groups: dict[str, list[str]] = {}
    for text in compress(texts, pd.Index(hashes).duplicated(keep=False).tolist()):
        groups.setdefault(key(text), []).append(text)
    return {word: group for word, group in groups.items() if len(group) > 1}


def respellings(
    counts: Mapping[str, int], key: Callable[[str], str] = loose_key, rules: Rules = FULL
) -> dict[str, str]:
    """For each rarer spelling of a word, such as `pro` beside `Pro`, the commonest one."""
    found = {}
    for word, group in _groups(list(counts), key).items():
        if _are_one_word(word, group) and not (rules.cased_units and _case_matters(group)):
            usual = min(group, key=lambda text: (-counts[text], text))
            found.update({text: usual for text in group if text != usual})
    return found


def _are_one_word(word: str, spellings: list[str]) -> bool:
    """Case matters in single letters, genotypes (AA, Aa, aa) and random codes, and spacing in a1_11."""
    if len(word) < 2 or number_in(word) is not None or not any(map(str.isalpha, word)):
        return False
    if len(word) == 2 and word not in ("no", "ok") and word.title() in spellings and len(spellings) > 2:
        return False
    if len({tuple(re.findall(r"\d+", text)) for text in spellings}) > 1:
        return False
    odd = [text for text in spellings if not all(map(_has_plain_case, text.split()))]
    # Random codes as long as this hardly ever meet their own plain spelling.
    if len(word) >= 5 and len(odd) < len(spellings) and not any(map(str.isdigit, word)):
        return True
    return len({"".join(filter(str.isalpha, text)) for text in odd}) < 2


def _case_matters(spellings: Sequence[str]) -> bool:
    """Whether the spellings differ in the case of a unit or symbol: mW and MW, MBps and Mbps, Co and CO."""
    letters = {"".join(filter(str.isalpha, text)) for text in spellings}
    if len(letters) < 2:
        return False
    if max(map(len, letters)) > LONGEST_UNIT:
        return len({tuple(_SMALL_PREFIX.findall(text)) for text in spellings}) > 1
    symbols = {text for text in letters if len(text) == 2 and text.istitle()} - {"No", "Ok"}
    return bool(symbols) or not all(map(_has_plain_case, letters))


def _has_plain_case(word: str) -> bool:
    return word in (word.lower(), word.upper(), word.title(), word.capitalize())


def lookalikes(values: Sequence[Any]) -> list[str]:
    """The first values that are probably one word spelled in several ways."""
    groups = _groups(list(map(str, values[:1000])), loose_key)
    return next((group for word, group in groups.items() if len(word) > 1), [])


def are_booleans(texts: Iterable[str]) -> bool:
    words = {text.lower() for text in texts} - NA_WORDS
    return bool(words) and any(words <= family for family in _BOOLEAN_WORDS)


def numbered_levels(levels: Iterable[Any]) -> dict[str, int]:
    return {str(level): code for code, level in enumerate(levels)}


def _meaning(text: str) -> Decimal | int | None:
    return TRUTH.get(text.lower(), number_in(text))


def _spelled_alike(kind: pa.DataType) -> bool:
    """Whether Python writes these cells as Arrow does."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.types.is_integer(kind) or kind in (pa.string(), pa.large_string())


def hidden(level: str) -> str:
    """Stands for a level whose text may not be kept. It is a hash of its meaning, then one of its text."""
    number = number_in(level)
    meaning = loose_key(level) if number is None else str(Decimal(number).normalize())
    texts = (text.encode(errors="replace") for text in (meaning, level))
    digests = "".join(hashlib.blake2b(text, digest_size=8).hexdigest() for text in texts)
    return (_HIDDEN_WORD if number is None else _HIDDEN_NUMBER) + digests


def is_hidden(level: str) -> bool:
    return level.startswith((_HIDDEN_WORD, _HIDDEN_NUMBER))


class Coder:
    """Finds cells among levels: by their text, or else by the number or truth value that they spell."""

    def __init__(
        self,
        codes: dict[str, int],
        missing: Collection[str] = (),
        key: Callable[[str], str] | None = None,
        versions: bool = False,
        boolean: bool = False,
        rules: Rules = FULL,
    ) -> None:
        self.codes, self.rules = codes, rules
        self.missing = missing
        """The words, in lower case, that are missing cells unless they are levels."""
        self.key = key
        """Under which a new spelling of a level, such as its capitals, counts as that level."""
        self.versions = versions
        """Whether 3.10 is another level than 3.1."""
        self.boolean = boolean
        """Whether yes and 1 are true, however many other levels there are."""

    @classmethod
    def of(cls, column: Column, rules: Rules = FULL) -> "Coder":
        """Kept on the column, so that a model indexes its levels once and not for each row."""
        if (coder := vars(column).get("_coder")) is None:
            versions = rules.versions and column.value_type == "str"
            missing = _missing_words(column, rules)
            coder = vars(column)["_coder"] = cls(
                numbered_levels(column.levels), missing, loose_key, versions, column.kind == "boolean", rules
            )
        return coder

    @cached_property
    def _arrays(self) -> tuple[pa.Array, np.ndarray]:
        return pa.array(list(self.codes), pa.string()), np.array([*self.codes.values(), UNSEEN], np.int32)

    @cached_property
    def _canonical(self) -> dict[str, int]:
        if all(canonical(level) == level for level in self.codes):  # As the levels of a column are.
            return self.codes
        return {canonical(level): code for level, code in self.codes.items()}

    @cached_property
    def _by_key(self) -> dict[str, str | None]:
        """None for single letters, whose case often matters, and for keys that several levels share."""
        found: dict[str, str | None] = {}
        for word, level in zip(map(self.key, self.codes), self.codes, strict=True) if self.key else ():
            found[word] = None if word in found or len(word) < 2 else level
        return found

    @cached_property
    def _is_binary(self) -> bool:
        if self.boolean or len(self.codes) > 2:
            return self.boolean
        return are_booleans(self.codes) or set(map(_meaning, self.codes)) <= {0, 1}

    @cached_property
    def _by_meaning(self) -> dict[Decimal | int | None, int]:
        meaning = _meaning if self._is_binary else number_in
        # Of 01 and 1, the shorter spelling is the number itself.
        levels = sorted(self.codes, key=len) if self.versions else self.codes
        return {meaning(level): self.codes[level] for level in reversed(levels)}

    @cached_property
    def _by_hidden_meaning(self) -> dict[str, int]:
        found: dict[str, int] = {}
        for level in filter(is_hidden, self.codes):
            found[level[:-16]] = UNSEEN if level[:-16] in found else self.codes[level]
        return found

    def code(self, text: str | None) -> int:
        if text is None:
            return MISSING
        if text in self.codes:
            return self.codes[text]
        if not self._by_hidden_meaning:
            return self.respelled(text)
        if (digest := hidden(text)) in self.codes:
            return self.codes[digest]
        if (code := self.respelled(text)) != UNSEEN or len(text) < 2 or (self.versions and is_padded(text)):
            return code
        return self._by_hidden_meaning.get(digest[:-16], UNSEEN)

    def respelled(self, text: str) -> int:
        if text.lower() in self.missing:
            return MISSING
        if canonical(text) in self._canonical:
            return self._canonical[canonical(text)]
        number = number_in(text)
        level = self._by_key.get(self.key(text)) if self.key and number is None else None
        if level is not None and not (self.rules.cased_units and _case_matters([level, text])):
            return self.codes[level]
        meaning = _meaning(text) if self._is_binary else number
        if meaning is None or (self.versions and is_padded(text)):
            return UNSEEN
        return self._by_meaning.get(meaning, UNSEEN)

    def __call__(self, cells: pa.Array) -> np.ndarray:
        if len(cells) <= 32 and _spelled_alike(cells.type):  # This is quicker for one row.
            texts = ("" if cell is None else str(cell).strip() for cell in cells.to_pylist())
            return np.array([MISSING if text in BLANKS else self.code(text) for text in texts], np.int32)
        values, indices = distinct(cells)
        return self.of_distinct(as_text(values))[indices]

    def of_distinct(self, texts: pa.Array) -> np.ndarray:
        """The codes of trimmed texts."""
        if len(texts) <= 32:
            return np.array(list(map(self.code, texts.to_pylist())), np.int32)
        if len(self.codes) > 10 * len(texts):  # Arrow would hash all the levels again for each batch.
            words = texts.to_numpy(zero_copy_only=False)
            codes = np.fromiter(map(self.codes.get, words, repeat(UNSEEN)), np.int32, len(words))
        else:
            known, known_codes = self._arrays
            codes = known_codes[pc.index_in(texts, known).fill_null(-1).to_numpy()]
        others = codes == UNSEEN
        codes[others] = [self.code(text) for text in texts.filter(others).to_pylist()]
        return codes


def _missing_words(column: Column, rules: Rules) -> frozenset[str]:
    are_numbers = (
        level.startswith(_HIDDEN_NUMBER) or number_in(level) is not None for level in column.levels
    )
    if column.kind == "boolean" or all(are_numbers):
        return NA_WORDS if rules.more_spellings else NA_WORDS - (SHEET_ERRORS - {"#n/a"})
    # If training had missing cells, they may have been such words before pandas read them.
    from_pandas = map(str.lower, PANDAS_NA if "" in column.null_means else ())
    return frozenset([*from_pandas, *(SHEET_ERRORS if rules.merges_spellings else ())])


def find_levels(counts: Mapping[str, int], rules: Rules) -> tuple[tuple[str, ...], dict[str, str]]:
    """The sorted levels of texts with these counts, and the level that each merged spelling went into."""
    spellings = dict(counts)
    for text in [text for text in counts if canonical(text) != text]:
        spellings[canonical(text)] = spellings.pop(text) + spellings.get(canonical(text), 0)
    merged = respellings(spellings, rules=rules) if rules.merges_spellings else {}
    return tuple(sorted_levels(text for text in spellings if text not in merged)), merged
