"""A survey's takes, parsed from the names of its files."""

import logging
import re
from dataclasses import replace
from pathlib import Path

from csiloc.core.errors import InputError
from csiloc.core.survey import Take
from csiloc.formats.tables import Row

log = logging.getLogger(__name__)

FIELDS = ("session", "take", "link", "label", "x", "y")
_GREEDY_NUMBER = r"-?\d+(?:[.,]\d+)?"
_LAZY_NUMBER = r"-?\d+?(?:[.,]\d+?)??"
_LETTER_DIGIT_BOUNDARY = r"(?:(?<=\D)(?=\d)|(?<=\d)(?=\D))"


def draft_takes(directory: Path, pattern: str) -> list[Take]:
    """Return the takes of the files under `directory` that match `pattern`.

    A pattern looks like `{session}/x{x}_y{y}_{link}.dat`. `*` matches any text, and `{y:2}` exactly two
    characters. Adjacent text fields divide where digits start or end. Files whose names differ only in {link}
    are one take.
    """
    expression = _compile_pattern(pattern, _GREEDY_NUMBER)
    lazy_expression = _compile_pattern(pattern, _LAZY_NUMBER)
    takes: dict[str, Take] = {}
    unmatched_count = 0
    for path in sorted(
        path for path in directory.rglob("*") if path.is_file() and not path.name.startswith(".")
    ):
        name = path.relative_to(directory).as_posix()
        if not (match := expression.fullmatch(name)):
            unmatched_count += 1
            continue
        _check_unambiguous(path, match, lazy_expression.fullmatch(name) or match)
        row = Row(str(path), match.groupdict())
        if link := row.get_text("link"):
            name = f"{name[: match.start('link')]}*{name[match.end('link') :]}"
        if row.get_text("take"):
            name = "/".join(
                row.get_text(field) for field in FIELDS if field != "link" and row.get_text(field)
            )
        x, y = row.get_number("x"), row.get_number("y")
        people_m = () if x is None or y is None else ((x, y),)
        take = takes.setdefault(
            name, Take(name, {}, row.get_text("session"), row.get_text("label"), people_m)
        )
        if link in take.captures:
            raise InputError(
                f"{path}: it has the same take and link as {take.captures[link]}; add {{link}} to the pattern"
            )
        takes[name] = replace(take, captures={**take.captures, link: path})
    if not takes:
        raise InputError(
            f"{directory}: none of its {unmatched_count} files matches {pattern}; "
            "the pattern is relative to the directory"
        )
    if unmatched_count:
        log.warning(
            "%d of the files under %s do not match the pattern, and are left out", unmatched_count, directory
        )
    return list(takes.values())


def _check_unambiguous(path: Path, greedy: re.Match[str], lazy: re.Match[str]) -> None:
    """Refuse a name whose digits can be divided in two ways between a coordinate and an adjacent field."""
    differing = [field for field, value in greedy.groupdict().items() if value != lazy[field]]
    # A text field after a number starts where the digits end, so only two numbers can compete.
    if {"x", "y"} <= set(differing):
        readings = (f"x = {match['x']}, y = {match['y']}" for match in (greedy, lazy))
        raise InputError(
            f"{path}: the pattern is ambiguous: {' or '.join(readings)}; give a width, as in {{y:2}}"
        )


def _compile_pattern(pattern: str, number_pattern: str) -> re.Pattern[str]:
    parts = []
    seen_fields = set()
    follows_text = False
    for index, part in enumerate(re.split(r"\{(\w*(?::\w*)?)\}", pattern.replace("\\", "/"))):
        if index % 2 == 0:
            parts.append("[^/]*?".join(map(re.escape, part.split("*"))))
            follows_text &= not part
            continue
        field, _, width = part.lower().partition(":")
        if field not in FIELDS or not re.fullmatch(r"(0?[1-9]\d?d?)?", width):
            raise InputError(
                f"the pattern's {{{part}}} is not a column; use {', '.join(FIELDS)}, with an optional "
                "width as in {y:2}, or * for any text"
            )
        if width:
            value_pattern = (r"[-\d.,]" if field in ("x", "y") else "[^/]") + f"{{{int(width.rstrip('d'))}}}"
        else:
            value_pattern = number_pattern if field in ("x", "y") else "[^/]+?"
        is_text = not width and field not in ("x", "y")
        if is_text and follows_text:
            parts.append(_LETTER_DIGIT_BOUNDARY)
        follows_text = is_text
        parts.append(f"(?P={field})" if field in seen_fields else f"(?P<{field}>{value_pattern})")
        seen_fields.add(field)
    if len(seen_fields & {"x", "y"}) == 1:
        raise InputError("the pattern has only one of {x} and {y}; give both, or neither")
    return re.compile("".join(parts), re.IGNORECASE)
