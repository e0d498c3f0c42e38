"""What a column's name says that it is."""

import re

_SUBJECTS = (
    "animal|athlete|author|batch|cage|child|cow|dog|donor|family|fish|herd|household|individual|litter|mouse|name|pig"
    "|plant|plate|player|proband|rat|rater|respondent|speaker|specimen|subj|tree|volunteer|writer"
    "|account|client|cust|customer|device|employee|member|participant|patient|person|student|subject|user"
)
_THINGS = (
    f"{_SUBJECTS}|acct|card|case|claim|contract|invoice|item|loan|order|passenger|phone|policy|product|record|row|sample"
    "|serial|session|ticket|transaction|visit"
)
_IDENTIFIER = re.compile(
    rf"(.* )?(id|uid|uuid|guid|identifier)|id .*|(.* )?({_THINGS}) ?(id|number|num|no|nr|code|ref|key)"
    r"|customer|client|patient|user|subject|participant|account|unnamed \d+|index level \d+"
    r"|(.* )?(mrn|sku|ssn|ean|upc|isbn|imei|barcode)|(tele)?phone"
)
# NO is also a gas, and an index or a key may be measured.
_PERHAPS_IDENTIFIER = re.compile(r"(.* )?(key|no|nr)|row|index|ref")
_SUBJECT = re.compile(rf"(.* )?({_SUBJECTS})( ?(id|number|no|nr|code|name|tag))?|(.* )?id")
_POSTCODE = re.compile(
    r"(.* )?(zip ?(code|5)?|(post(al)?|pin|area) ?code|postal|plz|postleitzahl|code postal|fips)( \d)?"
)
_DATE_NAME = re.compile(r"(.* )?(date|datum|fecha|dob|timestamp)|date (of )?\w+|\w+ed (on|at)")


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).replace("#", " no").casefold()))


def is_identifier_name(name: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(_words(name)))


def may_be_identifier_name(name: str) -> bool:
    return bool(_PERHAPS_IDENTIFIER.fullmatch(_words(name)))


def is_subject_name(name: str) -> bool:
    return bool(_SUBJECT.fullmatch(_words(name)))


def is_postcode_name(name: str) -> bool:
    return bool(_POSTCODE.fullmatch(_words(re.sub(r"\(.*\)$", "", name))))


def is_date_name(name: str) -> bool:
    return bool(_DATE_NAME.fullmatch(words := _words(name))) and not words.endswith("to date")
