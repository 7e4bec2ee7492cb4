"""Which values of the event column mean an event."""

import re
from collections.abc import Iterator

_WORDS = dict.fromkeys(("dead", "deceased", "died", "death"), True)
_WORDS |= dict.fromkeys(("alive", "living", "censored"), False)
_ANSWERS = dict.fromkeys(("1", "true", "t", "yes", "y"), True)
_ANSWERS |= dict.fromkeys(("0", "false", "f", "no", "n"), False)
_NAMES_THE_OPPOSITE = re.compile("cens|alive|living|survived")


def event_code(text: str) -> str:
    """Spell `1.0` and `1`, or `Dead` and `dead`, in one way."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", text.strip().casefold())


def is_event(text: str, declared: str | None) -> bool:
    if declared is not None:
        return event_code(text) == event_code(declared)
    meaning = _evident(event_code(text))
    if meaning is None:
        raise ValueError(
            f"is {text}, but only 0 and 1 are understood. "
            f"If {text} means death, pass --event_value {text}."
        )
    return meaning


def _evident(code: str) -> bool | None:
    """cBioPortal writes `1:DECEASED` and `0:DiseaseFree`."""
    if numbered := re.fullmatch(r"([01]):\s*([a-z].*)", code):
        meaning = _ANSWERS[numbered[1]]
        return meaning if _WORDS.get(numbered[2], meaning) == meaning else None
    return _WORDS.get(code, _ANSWERS.get(code))


def coding_problems(
    column: str, used: set[str], everyone: set[str], declared: str | None
) -> Iterator[str]:
    """`used` holds the codes of the study's patients, and `everyone` those of the whole table."""
    holds = f'"{column}" holds {", ".join(sorted(used)[:10])}'
    ask = "Pass --event_value with the one that means an event."
    if declared is None:
        if used == {"1"} and everyone == {"1", "2"}:
            yield f'"{column}" holds 1 and 2. {ask}'
        elif used & _ANSWERS.keys() and _NAMES_THE_OPPOSITE.search(column):
            yield f"{holds}, and its name suggests that 1 or yes is no event. {ask}"
        return
    code = event_code(declared)
    others = used - {code}
    # Under a coding of 1 and 2, all of a small cohort may be 1.
    all_dead = code not in everyone and not code.isdigit() and any(map(_evident, others))
    if len(others) > 1 or all_dead:
        yield (
            f"{holds}. With --event_value {declared} it may hold that and one other value, "
            "for censoring. Correct the column or the parameter."
        )
