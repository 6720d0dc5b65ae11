"""Which columns name a row instead of describing it. In a sorted file they would give the label away."""

import re
import statistics
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from bitstore.tables.cells.arrays import is_missing
from bitstore.tables.evidence import SAMPLE_SIZE, Distinct
from bitstore.tables.inference.profile import NEARLY_ALL, Profile, WholeNumbers
from bitstore.tables.roles import Roles

FEWEST_ROWS = 10
"""In a smaller table, any column may differ in every row."""

# Names

_ID_NAME = re.compile(
    r"(?i:(?:.*[ _.-])?(?:id|idx|index|key|no|nr|uid)\.?|#|row[ _.]?(?:id|n[a-z]*)?|record|serial)"
    r"|.*[a-z](?:Id|ID|No)"
)
_COUNTER_NAME = re.compile(
    r"(?i)(?:.*[ _.-])?(?:number|num|counter|seq|sequence|obs|observation)\.?"
    r"|n|i|case|line|entry|sample|subject|instant|rows|unnamed: [\d.]+|\.\.\.1|_c0"
)
_RESET_INDEX_NAMES = ("index", "level_0", "__index_level_0__", "__null_dask_index__")
"""What pandas and Dask call an index that they turn into a column."""
_TIME_NAME = re.compile(r"(?i)(?:.*[ _.-])?(?:date|datetime|day|week|month|quarter|period|time|timestamp)")


def _is_index(name: str, roles: Roles) -> bool:
    """Whether the column has no name, as the index that pandas and R write has none."""
    return name.casefold() == "unnamed: 0" or (name in roles.unnamed and roles.sources[0].named)


def _is_named_as_id(name: str, roles: Roles) -> bool:
    return _is_index(name, roles) or bool(_ID_NAME.fullmatch(name))


def _is_answer(name: str, roles: Roles) -> bool:
    """Whether the name ends in the opposite of yes, as votes_no does beside votes_yes."""
    return name.lower().endswith("no") and name[:-2].lower() + "yes" in map(str.lower, roles.names)


# Whole numbers


def watch_whole_numbers(name: str, roles: Roles, sample_size: int) -> WholeNumbers:
    """That numbers nearly all differ counts only under a name that suggests an identifier."""
    is_suspect = name in _RESET_INDEX_NAMES or _is_named_as_id(name, roles)
    return WholeNumbers(sample_size if is_suspect else 0, len(roles.sources))


def number_identifier(
    name: str, profile: Profile, roles: Roles, n_rows: int, alone: bool, in_blocks: bool
) -> str | None:
    """What a column of numbers is, if it is to be left out.

    `alone` says that it is the only feature, and `in_blocks` that the table is sorted by class.
    """
    whole, narrow, is_first = profile.whole, profile.rules.narrow_identifiers, name == roles.names[0]
    if narrow and _is_answer(name, roles):
        return None
    if name in _RESET_INDEX_NAMES and is_first and not alone:
        is_index = _nearly_all_differ(whole, n_rows)
    else:
        is_index = is_first and _is_index(name, roles) and not whole.fractional
    named_as_id = _is_named_as_id(name, roles)
    # An age, a day or a dose may rise by one too.
    telling = not narrow or in_blocks or not roles.sources[0].named or _COUNTER_NAME.fullmatch(name)
    if is_index or (_counts_rows(whole, n_rows, named_as_id) and (named_as_id or (telling and not alone))):
        return "a row counter"
    is_measure = name.lower().endswith("index") and name.lower() != "index"  # As an index of prices is.
    if narrow and name.lower().endswith("no") and not _look_issued(whole):
        is_measure = True
    if profile.rules.finds_leaks and _ID_NAME.fullmatch(name) and not (alone or is_measure):
        return "an identifier" if _nearly_all_differ(whole, n_rows) else None
    return None


def _nearly_all_differ(whole: WholeNumbers, n_rows: int) -> bool:
    enough = whole.count >= max(2 * FEWEST_ROWS, NEARLY_ALL * n_rows)
    return whole.possible and enough and len(whole.sample) >= NEARLY_ALL * whole.n_sampled


def _counts_rows(whole: WholeNumbers, n_rows: int, named_as_id: bool) -> bool:
    """Years also rise by one, so a counter must be long or named as an id."""
    if not whole.possible or whole.count < n_rows:
        return False
    shortest = 3 if named_as_id else 50 if whole.low in (0, 1) else 500
    shuffled = whole.high - whole.low + 1 == n_rows >= shortest and len(whole.sample) == whole.n_sampled
    return (named_as_id and shuffled) or whole.n_runs <= min(whole.n_files, n_rows // shortest)


def _look_issued(whole: WholeNumbers) -> bool:
    """Whether the numbers are in order or of one width, as those of invoices are and counts are not."""
    in_order = max(whole.n_rises, whole.count - whole.n_rises) >= NEARLY_ALL * whole.count
    return in_order or len(f"{whole.low:.0f}") == len(f"{whole.high:.0f}")


# Text

_ADDRESS = re.compile(r"(?:[^@<]*<)?[^@\s]+@[^@\s]+\.[^@\s]+")
_DIGITS = re.compile(r"[0-9]+")
# Scripts that put no spaces between words: Thai to Myanmar, Khmer, Japanese and Chinese.
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]{1,2}")
_TOKEN = re.compile(r"[^\s\x21-\x2f\x3a-\x40\x5b-\x60\x7b-\x7e]+")
_NO_WORD = re.compile(r"\d|[a-z][A-Z]{2}|[a-z][A-Z][a-z]?[A-Z]")
_MOST_TEXTS = 300
_PROSE_WORDS = 4


def is_text_identifier(name: str, profile: Profile, roles: Roles, n_rows: int) -> bool:
    """Whether text differs in nearly every row, and has no words that a layer could use."""
    levels, narrow, named_as_id = (
        profile.levels,
        profile.rules.narrow_identifiers,
        _is_named_as_id(name, roles),
    )
    sample = levels.sample
    if narrow and _have_most(sample, _ADDRESS.fullmatch, 0.5):
        # Addresses name people, however many rows have none.
        return levels.n_cells >= FEWEST_ROWS and _share_among(levels, _ADDRESS.fullmatch) >= NEARLY_ALL
    if not levels.overflowed and levels.n_cells < max(3 if named_as_id else FEWEST_ROWS, n_rows / 2):
        return False
    if narrow:
        sample = [text for text in sample if not is_missing(text)]
    share = _share_among(levels, lambda text: not is_missing(text)) if narrow else levels.share
    if share < NEARLY_ALL or (narrow and len(sample) < 3):
        return False
    can_be_kept = profile.rules.all_kinds or not levels.overflowed
    if (
        narrow
        and can_be_kept
        and not named_as_id
        and (_TIME_NAME.fullmatch(name) or _look_like_dates(sample))
    ):
        return False
    if not profile.rules.all_kinds:
        return True
    wording = Wording.of(sample, NEARLY_ALL if narrow else 1)
    return not wording.is_wordy or (named_as_id and not wording.is_prose)


def _have_most(texts: Collection[str], test: Callable[[str], object], share: float) -> bool:
    return bool(texts) and sum(map(bool, map(test, texts))) >= share * len(texts)


def _share_among(levels: Distinct, is_wanted: Callable[[str], object]) -> float:
    """Distinct texts for each cell, without a placeholder such as N/A that fills many cells."""
    others = [count for text, count in levels.commonest(SAMPLE_SIZE // 10).items() if not is_wanted(text)]
    if not others:
        return levels.share
    return (len(levels) - len(others)) / max(levels.n_cells - sum(others), 1)


def _look_like_dates(texts: Sequence[str]) -> bool:
    """Whether nearly all have a few numbers that are small or are years, as 1991 W06 and 1/86 have."""
    return _have_most(texts, _has_date_numbers, NEARLY_ALL)


def _has_date_numbers(text: str) -> bool:
    groups = _DIGITS.findall(text[:40])
    years = [group for group in groups if len(group) == 4 and "1800" <= group < "2200"]
    others = [group for group in groups if group not in years]
    if (
        not 2 <= len(groups) <= 6
        or len(years) > 1
        or len(text) > 40
        or any(len(group) > 2 for group in others)
    ):
        return False
    small = [int(group) < 60 for group in others]  # One of two digits may be the year.
    return all(small) if years else small.count(False) <= 1 and min(map(int, others)) <= 31


@dataclass(frozen=True)
class Wording:
    """Whether texts are made of words, as names and reviews are, or are codes such as `C-0042` and hashes."""

    mean_words: float
    """A token with a digit is no word."""
    is_wordy: bool

    @classmethod
    def of(cls, texts: list[str], share: float = 1) -> "Wording":
        """From distinct texts. They are codes if this share of them look so."""
        texts = texts[:: len(texts) // _MOST_TEXTS + 1]
        words = [_words(text[:200]) for text in texts]
        n_different = len(set(words) - {()})
        usual = statistics.mode(words or [()])
        # Such as Customer 17. A sentence that only most of them share is still text.
        if n_different < 2 or (len(usual) < _PROSE_WORDS and words.count(usual) >= share * len(words)):
            return cls(0, False)
        mean_words, varied = statistics.fmean(map(len, words)), 2 * n_different >= len(texts)
        if not _have_most(texts, lambda text: " " not in text and text.isascii(), share):
            return cls(mean_words, mean_words >= 2 or (varied and mean_words >= 0.7))
        usual_length = statistics.mode(map(len, texts))
        signs = (lambda text: len(text) == usual_length, str.isupper, lambda text: "@" in text)
        are_codes = any(_have_most(texts, sign, share) for sign in signs)
        return cls(mean_words, varied and mean_words >= 0.7 and not are_codes)

    @property
    def is_prose(self) -> bool:
        return self.is_wordy and self.mean_words >= _PROSE_WORDS


def _words(text: str) -> tuple[str, ...]:
    if not text.isascii():
        text = _UNSPACED.sub(r" \g<0> ", text)
    return tuple(
        token for token in _TOKEN.findall(text) if len(token.encode()) > 1 and not _NO_WORD.search(token)
    )
