"""Which of a column's words mean the same."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from widemargin._core.inputs import folded
from widemargin._core.types import Array, Mask

_YES = {
    "yes",
    "y",
    "true",
    "t",
    "1",
    "1.0",
    "ja",
    "oui",
    "si",
    "sí",
    "wahr",
    "vrai",
    "x",
    "checked",
    *"✓✔✅☑",
    "✔\ufe0f",
}
_NO = {"no", "n", "false", "f", "0", "0.0", "nein", "non", "falsch", "faux", "☐", "✗", "❌", "unchecked"}
# Those that mean the same beside other words, such as maybe.
_PLAIN_ANSWERS = {"yes", "y", "true", "no", "n", "false"}
# A slip is a label of one row, this like another that has at least so many.
_LIKENESS, _FEWEST_ROWS = 0.66, 8


def usual_spellings(
    counts: Counter[str], known: Sequence[str], key: Callable[[str], str], joins_answers: bool
) -> dict[str, str]:
    texts = [*known, *(text for text, _ in counts.most_common())]
    words = set(map(_word, texts))
    answers = words - {""} if are_answers(words) else words & _PLAIN_ANSWERS
    answers = answers if are_answers(answers) else set()

    def meaning(text: str) -> str | bool:
        if not joins_answers:
            return key(text)
        if _word(text) in answers:
            return _word(text) in _YES
        if known and (code := re.fullmatch(r"0*(\d+)(\.0)?", text)):  # Saving a sheet drops leading zeros.
            return code[1]
        return re.sub(r"(?<=[^\W\d]{2})\.$", "", key(text))

    usual: dict[str | bool, str] = {}
    if (
        joins_answers and answers and not known
    ):  # Where the spellings allow, yes sorts last, and so is the second class.
        noes, yeses = ([text for text in texts if meaning(text) is answer] for answer in (False, True))
        usual = next(({False: no, True: yes} for yes in yeses for no in noes if no < yes), {})
    own = {key(text): text for text in reversed(known)}
    return {text: own.get(key(text), usual.setdefault(meaning(text), text)) for text in texts}


def _word(text: str) -> str:
    return folded(text).removesuffix(".")


def answer_of(text: str) -> bool | None:
    return True if _word(text) in _YES else False if _word(text) in _NO else None


def are_answers(texts: Iterable[str]) -> bool:
    """Letters alone, as in X and Y or in T, N and F, need not be answers."""
    words = set(map(_word, texts)) - {""}
    return words <= _YES | _NO and bool(words & _YES and words & _NO) and any(len(word) > 1 for word in words)


def has_na_as_code(cells: Array, is_missing: Mask) -> bool:
    """Whether NA stands among codes such as EU and APAC, as North America or Namibia does."""
    others = set(cells[~is_missing].tolist()) if "NA" in cells[is_missing] else set()
    return bool(others) and all(re.fullmatch("[A-Z]{2,5}", text) and folded(text) not in _YES | _NO for text in others)


def is_told_by_case(cells: Array) -> bool:
    """Three spellings of two letters, as in the genotypes AA, Aa and aa, are no slips."""
    counts = Counter(
        text.casefold() for text in set(cells.tolist()) if len(text) == 2 and folded(text) not in _YES | _NO | {"na"}
    )
    return max(counts.values(), default=0) > 2


def unticked_label(labels: Array) -> str | None:
    """What a blank means, if all other cells hold a tick. X and Y are two labels."""
    ticks = {folded(label) for label in set(labels.tolist())}
    if (
        len(ticks) < 2
        or "" not in ticks
        or not ticks <= {"", *_YES}
        or sum(tick in ("x", "y", "t") for tick in ticks) > 1
    ):
        return None
    return "0" if max(ticks)[0] == "1" else "false" if max(ticks) == "true" else "no"


def slips(labels: Array) -> dict[str, str]:
    """Labels of one row that are a common one, misspelt. Those that differ by a number or a lone letter are not."""
    counts, found = Counter(labels.tolist()), {}
    common = {folded(label): label for label, count in counts.items() if count >= _FEWEST_ROWS and label}
    for label in (label for label, count in counts.items() if count == 1 and len(label) > 1):
        close = difflib.get_close_matches(folded(label), common, 2, _LIKENESS)
        if len(close) == 1 and abs(len(close[0]) - len(label)) < 2 and _ends(close[0]) == _ends(folded(label)):
            common_letters, letters = Counter[str](close[0]), Counter[str](folded(label))
            if max((common_letters - letters).total(), (letters - common_letters).total()) < 2:
                found[label] = common[close[0]]
    return found


def _ends(label: str) -> list[str]:
    return re.findall(r"\d+|\b\w\b|\b[ivx]+\b|[-+<>=]", label)
