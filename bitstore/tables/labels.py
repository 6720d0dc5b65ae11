"""Class labels: which spellings are one class, and the labels in the user's own type and spelling."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from bitstore.errors import TableError
from bitstore.messages import listing, quote
from bitstore.schema import FULL, MISSING, UNSEEN, Rules, Target, ValueType
from bitstore.tables.cells.arrays import NA_MARKS, NA_WORDS, TRUTH
from bitstore.tables.cells.levels import (
    Coder,
    are_booleans,
    canonical,
    case_key,
    loose_key,
    numbered_levels,
    respellings,
    sorted_levels,
)
from bitstore.tables.cells.numbers import is_padded, number_in

_REGIONS = {"APAC", "EMEA", "LATAM"}
_VERDICTS = {"OK", "NO"}


def _missing_labels(texts: Collection[str]) -> set[str]:
    """The texts that stand for no label. None is a class among words, and so is NA among regions."""
    words = {text for text in texts if text.lower() not in NA_WORDS}
    numbers = words - NA_MARKS
    if not words:
        return set()
    if (numbers and all(number_in(word) is not None for word in numbers)) or are_booleans(numbers):
        return set(texts) - numbers
    regions = any(
        word in _REGIONS or (len(word) == 2 and word.isalpha() and word.isupper())
        for word in (words if len(words) > 2 or words.isdisjoint(_VERDICTS) else ())
    )
    # Nat and Nan are names, and Na is sodium.
    classes = {"Nat", "Nan", "Na", "NAT", *(["NA", "na"] if regions else [])}
    return {text for text in set(texts) - words - classes if text.lower() != "none"}


def ambiguous_nulls(subject: str, classes: Collection[str]) -> str:
    """The refusal of labels whose nulls may once have been one of these classes."""
    return (
        f"The nulls of {subject} may be missing labels, or the class {listing(sorted(classes))}, which "
        f"pandas reads as null. Read the file with keep_default_na=False, or fill them with {min(classes)!r} "
        "for that class or with 'N/A' for no label."
    )


def _meaning(text: str, booleans: bool) -> Any:
    """Spellings with one meaning are one class: 1, +1 and 1.0 are, but 3.1 and 3.10, or 1 and 01, are not."""
    if booleans:
        return TRUTH[text.lower()]
    number = number_in(text)
    is_code = is_padded(text) or (text[:1] == "0" and text[1:2].isdigit())
    return canonical(text) if number is None or is_code else number


def merge_labels(texts: Sequence[str], counts: Iterable[int], rules: Rules = FULL) -> list[str | None]:
    """For distinct labels with these counts, the spelling that each stands for, or None for no label."""
    missing = _missing_labels(texts)
    filled = {text: int(count) for text, count in zip(texts, counts, strict=True) if text not in missing}
    booleans = are_booleans(filled) and all(text.lower() in TRUTH for text in filled)
    booleans = booleans and len({text.lower() for text in filled}) < len(filled)
    groups: dict[Any, list[str]] = {}
    for text in filled:
        groups.setdefault(_meaning(text, booleans), []).append(text)
    shortest, totals = {}, Counter[str]()
    for group in groups.values():
        name = min(group, key=lambda text: (len(text), -filled[text], text))
        shortest.update(dict.fromkeys(group, name))
        totals[name] = sum(filled[text] for text in group)
    usual = respellings(totals, case_key, rules)
    return [None if text in missing else usual.get(shortest[text], shortest[text]) for text in texts]


def _coder(labels: Sequence[Any], rules: Rules = FULL) -> Coder:
    are_texts = any(isinstance(label, str) for label in labels[:1])
    return Coder(numbered_levels(labels), key=case_key, versions=are_texts, rules=rules)


def label_codes(found: Target, known: Target) -> np.ndarray:
    """For each of the found labels its index among the known ones, however it is spelled, or UNSEEN."""
    return np.array(list(map(_coder(known.labels).code, map(str, found.labels))), np.int32)


def find_labels(
    counts: Mapping[str, int], known: Sequence[Any], type_of: Callable[[list[str]], ValueType], rules: Rules
) -> tuple[tuple[Any, ...], dict[str, int]]:
    """The known labels and then the new ones among these texts, and each text's index among them."""
    training = _coder(known, rules)
    codes = {text: training.code(text) for text in counts}
    # The known labels help to tell what NA means.
    unseen = {text: count for text, count in counts.items() if codes[text] == UNSEEN}
    together = dict.fromkeys(training.codes, 0) | unseen if unseen else {}
    merged = dict(zip(together, merge_labels(list(together), together.values(), rules), strict=True))
    added = sorted_levels({label for text in unseen if (label := merged[text])} - training.codes.keys())
    if are_booleans(added):
        added.sort(key=str.lower)
    places = numbered_levels([*known, *added])
    codes |= {text: MISSING if (label := merged[text]) is None else places[label] for text in unseen}
    kind = _type_name(known[0]) if known else type_of(added)
    return (*known, *(_as(kind, text, known) for text in added)), codes


def _type_name(label: Any) -> ValueType:
    if isinstance(label, bool | str):
        return "bool" if isinstance(label, bool) else "str"
    return "int" if isinstance(label, int) else "float"


def _as(kind: ValueType, text: str, known: Sequence[Any]) -> Any:
    number = number_in(text)
    if kind == "str":
        return text
    if kind == "bool" and text.lower() in TRUTH:
        return bool(TRUTH[text.lower()])
    if number is not None and (kind == "float" or (kind == "int" and number == int(number))):
        return float(number) if kind == "float" else int(number)
    raise TableError(
        f"The label {quote(text)} is not of the same type as the training labels ({listing(known)}). "
        "Spell the labels as in the training table."
    )


def check_spelling(test: Target, training: Target) -> list[Any]:
    """The labels that training never saw. Refuses those that look like respelled training labels."""
    new = list(compress(test.labels, label_codes(test, training) == UNSEEN))
    spellings = {loose_key(label): label for label in training.labels}
    if twins := [label for label in new if loose_key(label) in spellings]:
        raise TableError(
            f"The labels {listing(twins)} match no training label, but resemble "
            f"{listing(spellings[loose_key(label)] for label in twins)}. Spell them as in the training table."
        )
    return new


def check_labels(test: Target, training: Target) -> list[Any]:
    """As `check_spelling`, and also refuses a test set with as many new labels as training has classes."""
    new = check_spelling(test, training)
    if new and len(new) >= len(training.labels):
        raise TableError(
            f"The test labels {listing(new)} match no training label ({listing(training.labels)}). "
            "Spell them as in the training table."
        )
    return new


def in_order_of(values: Any, index: pd.Index, name: str = "labels") -> Any:
    """Align a Series or frame whose index is `index` in another order. Anything else is returned as it is."""
    if (
        not isinstance(values, pd.Series | pd.DataFrame)
        or len(values) != len(index)
        or values.index.equals(index)
    ):
        return values
    if not (index.is_unique and values.index.is_unique):
        if index.nlevels == values.index.nlevels and Counter(index) == Counter(values.index):
            raise TableError(
                f"The index of the {name} is the table's in another order, but its values repeat, so it "
                f"cannot match them. Put both in one order, and give {name}.to_numpy()."
            )
        return values
    if (rows := values.index.get_indexer(index)).min() < 0:
        return values
    # Either side may have been numbered anew, and then it is the order that is right.
    if any(pd.RangeIndex(len(index)).equals(each) for each in (index, values.index)):
        raise TableError(
            f"The index of the {name} is the table's in another order, so they could be matched in two "
            f"ways. Give {name}.loc[table.index] to match by index, or {name}.to_numpy() by position."
        )
    return values.iloc[rows]
