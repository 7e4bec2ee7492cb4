"""How people spell the levels of a category, and the order in which they list them."""

import re
from collections import Counter
from collections.abc import Iterable
from unicodedata import normalize

from histoprog.cohort.times_and_events import event_code

_ROMAN = re.compile(r"(?<![a-z])(?=[ivx])(x{0,3})(ix|iv|v?i{0,3})(?=[a-d]?(?![a-z]))")
_UNITS = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")
_DEGREES = {"none": 0, "low": 1, "mild": 1, "well": 1, "intermediate": 2, "medium": 2, "mid": 2}
_DEGREES |= {"moderate": 2, "moderately": 2, "high": 3, "severe": 3, "poor": 3, "poorly": 3}
_DEGREES |= {"absent": 0, "negative": 0, "weak": 1, "equivocal": 2, "strong": 3, "marked": 3}
_DEGREES |= {"positive": 4, "present": 4, "undifferentiated": 4}
_GLEASON = re.compile(r"(\d) ?\+ ?(\d)")


def plain_spelling(level: str) -> str:
    """Without case, accents, a closing stop or hyphens between words. `ER-` is still not `ER`."""
    letters = re.sub("[\u0300-\u0333]", "", normalize("NFKD", level))
    words = re.sub(r"(?<=[^\W\d_])[-_](?=[^\W\d_])", " ", letters).split()
    return event_code(" ".join(words).rstrip(".,; "))


def in_natural_order(levels: Iterable[str]) -> list[str]:
    """G2 comes before G10, stage IIB before stage IV and IX, and low before high."""
    return sorted(set(levels), key=lambda level: (_place(level), level))


def out_of_order(values: list[str]) -> str | None:
    """A level whose place that order only guesses: it has no number, or is on another scale."""

    def scale(level: str) -> tuple[str, bool] | None:
        start, *numbers = _place(level)
        in_words = not (re.search(r"\d", level) or _ROMAN.search(level.casefold()))
        return (str(start).strip(), in_words) if numbers else None

    scales = Counter(filter(None, map(scale, sorted(values))))
    usual, seen = max(scales, key=scales.__getitem__, default=None), []
    for level in in_natural_order(values):
        if scale(level) is None or scale(level) != usual or _place(level) in seen:
            return level
        seen.append(_place(level))
    return None


def _place(level: str) -> list[str | float]:
    level = _GLEASON.sub(lambda m: f"{int(m[1]) + int(m[2])} {m[1]}", level)
    text = _ROMAN.sub(lambda m: str(10 * len(m[1]) + _UNITS.index(m[2])), level.casefold())
    text = re.sub(r"[a-z]+", lambda word: str(_DEGREES.get(word[0], word[0])), text)
    # Words and numbers alternate, so only like is ever compared with like.
    parts = re.split(r"(\d+(?:\.\d+)?)", text)
    return [float(part) if number % 2 else part for number, part in enumerate(parts)]
