"""Reading CSV and TSV, so that every line is part of a row or is counted in a note."""

import io
import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import chardet

from widemargin._core.streams import decompressed
from widemargin._tables.layout import HEAD_LINES, TableOptions, aligned_by_spaces, find_delimiter, find_layout
from widemargin._tables.lines import LineAudit, Records
from widemargin._tables.table import Table

_UNICODE = "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"
_CODE_PAGES = "cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "iso8859-2", "koi8-r"
# The language shows in words, which a table's numbers and repeats would drown. A lone sign, such as £, tells nothing.
_FOREIGN_WORD = re.compile(rb"(?=[A-Za-z]*+[\x80-\xff])[A-Za-z\x80-\xff]{2,}")
_SAMPLE_LINES, _SAMPLE_BYTES = 2000, 4096


def read_delimited(path: Path, name: str, options: TableOptions) -> Table:
    encoding = options.encoding or _encoding_of(path, options.usual_encoding)
    try:
        with decompressed(path) as raw, io.TextIOWrapper(raw, encoding=encoding) as text:
            table = _table_of(islice(text, options.skip, None), name, options)
    except UnicodeError:
        raise ValueError(
            f"{name} is not {encoding.removesuffix('-sig')} text. Name its encoding, as in --encoding cp1252 or "
            "--encoding utf-16."
        ) from None
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        raise ValueError(f"--encoding {encoding!r} is not a known text encoding.") from None
    is_guess = not (options.encoding or encoding.startswith("utf"))
    notes = [f"read the text as {encoding}; --encoding names another"] * is_guess
    return replace(table, notes=[*notes, *table.notes], encoding=encoding)


def _encoding_of(path: Path, usual: str | None) -> str:
    with decompressed(path) as file:
        start = file.read(_SAMPLE_BYTES)
        file.seek(0)
        lines = b"".join(islice((line for line in file if not line.isascii()), _SAMPLE_LINES))
    sample = start if b"\0" in start else b" ".join(dict.fromkeys(_FOREIGN_WORD.findall(lines)))
    pages = [usual] if usual and not usual.startswith("utf") else _CODE_PAGES
    plain = "utf-8" if not lines else pages[0] if len(pages) == 1 else "cp1252"
    found = chardet.detect(
        sample, compat_names=False, include_encodings=[*_UNICODE, *pages], empty_input_encoding=plain
    )
    return "utf-8-sig" if found["encoding"] in ("utf-8", None) else str(found["encoding"])


def _table_of(lines: Iterable[str], name: str, options: TableOptions) -> Table:
    head = list(islice(lines, HEAD_LINES))
    if nuls := [number for number, line in enumerate(head, options.skip + 1) if "\0" in line]:
        raise ValueError(
            f"{name}, line {nuls[0]}: a NUL character. Remove it or, if this is text in another encoding, "
            "name that, as in --encoding utf-16."
        )
    lines = chain(head, lines)
    if gap := aligned_by_spaces(head, options):
        lines = (gap.sub("\t", line.strip()) + "\n" for line in lines)
        lines, options = chain(head := list(islice(lines, len(head))), lines), replace(options, delimiter="\t")
    delimiter, first_rows = find_delimiter(head, name, options)
    layout = find_layout(first_rows, delimiter, name, options)
    records = Records(lines, name, layout, options.skip)
    table = LineAudit(name, layout, is_aligned=gap is not None).table(records)
    return replace(table, notes=[*table.notes, *records.notes()])
