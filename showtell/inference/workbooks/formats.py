"""Format a workbook's numbers and dates as Excel shows them, in an English locale."""

import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any

from openpyxl.styles.numbers import BUILTIN_FORMATS

from captions.readers.mappings.values import Written
from showtell.inference.workbooks.package import WORKBOOK, Package

# A file gives some formats only by number. Most of those left out follow the reader's locale.
_LEFT_OUT = (0, 5, 6, 7, 8, 14, 22, 41, 42, 43, 44, 47)
_BUILT_IN = {n: code for n, code in BUILTIN_FORMATS.items() if n not in _LEFT_OUT}
_TOKEN = re.compile(r'"[^"]*"|[\\_*].|\[[^]]*]|general|AM/PM|E[+-]|([ymdhs])\1*|.', re.I | re.S)
_DIGITS = ("0", "#", "?")
_DATE_PARTS = {"yy": "%y", "yyyy": "%Y", "mmm": "%b", "mmmm": "%B", "ddd": "%a", "dddd": "%A"}
_ROUNDING = Context(prec=400, rounding=ROUND_HALF_UP)


class Formats:
    def __init__(self, path: str) -> None:
        self._package, self._codes = Package(path), {}
        for part in self._package.links(WORKBOOK, "styles").values():
            styles = self._package[part]
            own = styles.iterfind("{*}numFmts/{*}numFmt")
            codes = _BUILT_IN | {int(each.get("numFmtId")): each.get("formatCode") for each in own}
            for number, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf")):
                self._codes[str(number)] = codes.get(int(style.get("numFmtId", 0)), "")

    def shown(self, row: Written) -> list[str]:
        cells = self._package.sheet(row.sheet).cells[row.line]
        codes = {column: self._codes.get(cell.get("s", "0"), "") for column, cell in cells.items()}
        return [
            value if isinstance(value, str) else formatted(value, codes.get(column, ""))
            for column, value in enumerate(row.cells, 1)
        ]


def formatted(value: Any, code: str) -> str:
    """Apply an Excel format code to a value. Fractions, exponents and conditions are ignored."""
    sections: list[list[str]] = [[]]
    for token in (each[0] for each in _TOKEN.finditer(code)):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, date | time | timedelta):
        return _moment(value, sections[0]) if code else str(value)
    number = Decimal(f"{value:.15g}")  # Excel keeps 15 digits
    index = 1 if number < 0 and len(sections) > 1 else 2 if not number and len(sections) > 2 else 0
    tokens = sections[index]
    if not code or re.search(r"\[[<>=]|E[+-]|[#?0]/[#?\d]*[?1-9]|^@$", code, re.I):
        return f"{number:f}"
    return ("-" if number < 0 and not index else "") + _number(abs(number), tokens).strip()


def _number(number: Decimal, tokens: list[str]) -> str:
    point = tokens.index(".") if "." in tokens else len(tokens)
    places = [n for n, token in enumerate(tokens) if token in _DIGITS]
    if not places:
        return "".join(f"{number:f}" if t.lower() == "general" else _literal(t) for t in tokens)
    before, after = [n for n in places if n < point], [n for n in places if n > point]
    commas = [n for n, token in enumerate(tokens) if token == "," and n > places[0]]
    number = number.scaleb(2 * tokens.count("%") - 3 * sum(n > places[-1] for n in commas))
    rounded = number.quantize(Decimal(1).scaleb(-len(after)), context=_ROUNDING)
    whole, _, fraction = f"{rounded:f}".partition(".")
    whole = whole.lstrip("0").zfill(sum(tokens[n] == "0" for n in before))
    fraction = fraction.rstrip("0").ljust(sum(tokens[n] == "0" for n in after), "0")
    if any(n < places[-1] for n in commas):
        whole = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", whole)
    texts = ["" if n in places or n in commas else _literal(t) for n, t in enumerate(tokens)]
    for n, digit in zip(after, fraction, strict=False):
        texts[n] = digit
    for n in reversed(before):  # from the right, as in 000-0000
        texts[n], whole = whole[-1:], whole[:-1]
    first = before[0] if before else point
    return "".join([*texts[:first], whole, *texts[first:]])


def _moment(value: date | time | timedelta, tokens: list[str]) -> str:
    if isinstance(value, timedelta):
        hours, at = value // timedelta(hours=1), datetime.min + abs(value)
    elif isinstance(value, time):
        hours, at = value.hour, datetime.combine(date.min, value)
    else:
        at = value if isinstance(value, datetime) else datetime.combine(value, time())
        hours = at.hour
    codes = [token.lower() for token in tokens]
    hours = (hours - 1) % 12 + 1 if "am/pm" in codes else hours
    parts = {
        n: code.strip("[]") for n, code in enumerate(codes) if re.match(r"\[?[ymdhs]+\]?$", code)
    }
    kinds, texts = f" {''.join(part[0] for part in parts.values())} ", list(map(_literal, tokens))
    for order, (n, part) in enumerate(parts.items(), 1):
        is_minutes = kinds[order - 1] == "h" or kinds[order + 1] == "s"
        numbers = {"y": at.year, "d": at.day, "h": hours, "s": at.second}
        number = numbers.get(part[0], at.minute if is_minutes else at.month)
        texts[n] = f"{at:{_DATE_PARTS[part]}}" if part in _DATE_PARTS else f"{number:0{len(part)}}"
    return "".join(texts).replace("AM/PM", "AM" if at.hour < 12 else "PM")


def _literal(token: str) -> str:
    if token.startswith("[$"):  # a currency, then a locale
        return token[2:-1].partition("-")[0]
    if token[0] in "[_*":  # a colour, or padding
        return ""
    return token[1:-1] if token[0] == '"' else token.removeprefix("\\")
