"""RE2's regular expressions, translated for Python's `re`. Text is matched as `_text.decoded` gives it."""

from __future__ import annotations

import re
import sys
import unicodedata
from collections import defaultdict
from functools import cache, lru_cache
from itertools import groupby
from typing import NoReturn

from graphdef.errors import InvalidArgumentError, UnsupportedError, quoted

Ranges = list[tuple[int, int]]

# Each pair of characters is a range.
_POSIX = {
    "alnum": "09AZaz", "alpha": "AZaz", "ascii": "\0\x7f", "blank": "\t\t  ", "cntrl": "\0\x1f\x7f\x7f", "digit": "09",
    "graph": "!~", "lower": "az", "print": " ~", "punct": "!/:@[`{~", "space": "\t\r  ", "upper": "AZ",
    "word": "09AZaz__", "xdigit": "09AFaf",
}  # fmt: skip
_PERL = {"d": "09", "s": "\t\n\f\r  ", "w": _POSIX["word"]}
_CONTROLS = dict(zip("afnrtv", b"\a\f\n\r\t\v"))
_SURROGATES = (0xD800, 0xDFFF)  # they stand for bytes that are not UTF-8, which nothing matches
_MAX_REPEAT = 1000


def _pairs(text: str) -> Ranges:
    return [(ord(low), ord(high)) for low, high in zip(text[::2], text[1::2])]


def _complement(ranges: Ranges) -> Ranges:
    gaps, start = [], 0
    for low, high in [*sorted([*ranges, _SURROGATES]), (sys.maxunicode + 1, 0)]:
        if low > start:
            gaps.append((start, low - 1))
        start = max(start, high + 1)
    return gaps


@cache
def _categories() -> dict[str, Ranges]:
    found: dict[str, Ranges] = defaultdict(list, Any=_complement([]))
    start = 0
    for name, run in groupby(map(unicodedata.category, map(chr, range(sys.maxunicode + 1)))):
        stop = start + len(list(run))
        if name not in ("Cn", "Cs"):
            found[name].append((start, stop - 1))
            found[name[0]].append((start, stop - 1))
        start = stop
    return dict(found)


@cache
def _case_groups() -> list[list[int]]:
    groups = defaultdict(list)
    for code in range(0x20000):  # no later plane has cased letters
        letter = chr(code)
        groups[next(form for form in (letter.casefold(), letter.lower(), letter) if len(form) == 1)].append(code)
    return [group for group in groups.values() if len(group) > 1]


def _spelled(ranges: Ranges) -> str:
    return "[" + "".join(f"\\U{low:08x}-\\U{high:08x}" for low, high in ranges) + "]" if ranges else "(?!)"


class _Translator:
    """Each method that translates gives Python's syntax, and whether that can match the empty string."""

    def __init__(self, pattern: str) -> None:
        self.pattern, self.position = pattern, 0
        self.flags: set[str] = set()

    def take(self, syntax: str) -> re.Match[str] | None:
        match = re.compile(syntax, re.DOTALL | re.ASCII).match(self.pattern, self.position)
        if match:
            self.position = match.end()
        return match

    def invalid(self, reason: str) -> NoReturn:
        raise InvalidArgumentError(f"the pattern {quoted(self.pattern)} is not valid: {reason}")

    def unsupported(self, what: str) -> NoReturn:
        raise UnsupportedError(f"the pattern {quoted(self.pattern)} has {what}, which is not implemented")

    def alternatives(self) -> tuple[str, bool]:
        branches: list[list[tuple[str, bool]]] = [[]]
        while self.position < len(self.pattern) and self.pattern[self.position] != ")":
            if self.take(r"\|"):
                branches.append([])
            elif flags := self.take(r"\(\?([imsU]*)(?:-([imsU]+))?\)"):
                self.set_flags(flags)
            elif quote := self.take(r"\\Q(.*?)(?:\\E|\Z)"):
                branches[-1] += [(_spelled(self.folded(_pairs(letter * 2))), False) for letter in quote[1]]
            elif repeat := self.take(r"([*+?]|\{(0|[1-9]\d*)(?:,(0|[1-9]\d*)?)?\})(\??)"):
                if not branches[-1] or self.take(r"[*+?]|\{\d+(,\d*)?\}"):
                    self.invalid("a repetition has nothing to repeat")
                branches[-1].append(self.repeated(*branches[-1].pop(), repeat))
            else:
                branches[-1].append(self.atom())
        text = "|".join("".join(part for part, _ in branch) for branch in branches)
        return text, any(all(can_be_empty for _, can_be_empty in branch) for branch in branches)

    def set_flags(self, match: re.Match[str]) -> None:
        self.flags = (self.flags | set(match[1])) - set(match[2] or "")

    def repeated(self, text: str, can_be_empty: bool, repeat: re.Match[str]) -> tuple[str, bool]:
        operator, least, most, lazy = repeat.groups()
        if max(int(least or 0), int(most or 0)) > _MAX_REPEAT or (most and int(most) < int(least)):
            self.invalid(f"{operator} is out of range")
        if can_be_empty and operator != "?":  # the two engines leave such a loop at different points
            self.unsupported("a repetition of something that can be empty")
        suffix = "?" if bool(lazy) != ("U" in self.flags) else ""
        return f"(?:{text}){operator}{suffix}", operator in ("*", "?") or least == "0"

    def atom(self) -> tuple[str, bool]:
        if self.take(r"\("):
            return self.group()
        if anchor := self.take(r"[$^]|\\[Azb]"):
            lines = "m" in self.flags
            forms = {"^": "(?m:^)" if lines else r"\A", "$": "(?m:$)" if lines else r"\Z", r"\z": r"\Z"}
            return forms.get(anchor[0], anchor[0]), True
        if self.take(r"\\[BC]"):
            self.unsupported(r"\B or \C")
        if self.take(r"\."):
            return _spelled(_complement([] if "s" in self.flags else _pairs("\n\n"))), False
        if self.take(r"\["):
            return _spelled(self.bracketed()), False
        ranges = self.named_class()
        return _spelled(self.folded(_pairs(chr(self.character()) * 2)) if ranges is None else ranges), False

    def group(self) -> tuple[str, bool]:
        outer, opening = self.flags, "("
        if flags := self.take(r"\?([imsU]*)(?:-([imsU]+))?:"):
            self.set_flags(flags)
            opening = "(?:"
        elif not self.take(r"\?P?<\w+>") and self.take(r"\?"):
            self.invalid("RE2 has no such kind of group")
        text, can_be_empty = self.alternatives()
        if not self.take(r"\)"):
            self.invalid("a ) is missing")
        self.flags = outer
        return f"{opening}{text})", can_be_empty

    def bracketed(self) -> Ranges:
        negated, first = self.take(r"\^"), True
        ranges: Ranges = []
        while first or not self.take(r"\]"):
            first = False
            if posix := self.take(r"\[:(\^?)(.*?):\]"):
                if posix[2] not in _POSIX:
                    self.invalid("it names an unknown class")
                ranges += self.folded(_pairs(_POSIX[posix[2]]), negated=bool(posix[1]))
            elif (named := self.named_class()) is not None:
                ranges += named
            else:
                low = self.character()
                high = self.character() if self.take(r"-(?=[^\]])") else low
                if high < low:
                    self.invalid("a range runs backwards")
                ranges += self.folded([(low, high)])
        return _complement(ranges if negated else _complement(ranges))

    def named_class(self) -> Ranges | None:
        if perl := self.take(r"\\([dswDSW])"):
            return self.folded(_pairs(_PERL[perl[1].lower()]), negated=perl[1].isupper())
        if named := self.take(r"\\([pP])(?:\{(\^?)(\w+)\}|(\w))"):
            ranges = _categories().get(named[3] or named[4])
            if ranges is None:
                self.unsupported(f"the class {named[0]}")
            return self.folded(ranges, negated=(named[1] == "P") != bool(named[2]))
        return None

    def character(self) -> int:
        if plain := self.take(r"([^\\\ud800-\udfff])|\\([^0-9A-Za-z\x80-\U0010ffff])"):
            return ord(plain[1] or plain[2])
        if control := self.take(r"\\([afnrtv])"):
            return _CONTROLS[control[1]]
        if octal := self.take(r"\\(0[0-7]{0,2}|[1-7][0-7]{1,2})"):
            return int(octal[1], 8)
        digits = self.take(r"\\x(?:([0-9A-Fa-f]{2})|\{([0-9A-Fa-f]+)\})")
        if not digits or int(digits[1] or digits[2], 16) > sys.maxunicode:
            self.invalid("it has an unknown escape, a byte that is not UTF-8, or no closing ]")
        return int(digits[1] or digits[2], 16)

    def folded(self, ranges: Ranges, negated: bool = False) -> Ranges:
        if "i" in self.flags:
            inside = re.compile(_spelled(ranges)).match
            touched = (group for group in _case_groups() if any(inside(chr(code)) for code in group))
            ranges = [*ranges, *((code, code) for group in touched for code in group)]
        return _complement(ranges) if negated else ranges


@lru_cache(maxsize=256)
def compiled(pattern: str) -> re.Pattern[str]:
    translator = _Translator(pattern)
    try:
        text, _ = translator.alternatives()
        if translator.position < len(pattern):
            translator.invalid("a ) closes nothing")
        return re.compile(text, re.ASCII)
    except RecursionError:
        translator.unsupported("groups nested this deeply")


def template(rewrite: str, regex: re.Pattern[str]) -> list[str | int]:
    """The pieces of a replacement: text, or the number of a group."""
    pieces: list[str | int] = []
    for piece in re.findall(r"[^\\]+|\\[0-9\\]?", rewrite):
        if piece == "\\" or (piece[0] == "\\" and piece[1] != "\\" and int(piece[1]) > regex.groups):
            raise InvalidArgumentError(f"the replacement {quoted(rewrite)} has an unknown escape or group")
        pieces.append(piece if piece[0] != "\\" else "\\" if piece[1] == "\\" else int(piece[1]))
    return pieces


def replaced(regex: re.Pattern[str], pieces: list[str | int], text: str, everywhere: bool) -> str:
    """Unlike `re.sub`, RE2 takes no empty match where the last match ended."""
    parts, position, last_end = [], 0, -1
    while position <= len(text) and (match := regex.search(text, position)):
        if match.end() == last_end:
            parts.append(text[position : position + 1])
            position += 1
            continue
        parts.append(text[position : match.start()])
        parts += [piece if isinstance(piece, str) else match[piece] or "" for piece in pieces]
        position = last_end = match.end()
        if not everywhere:
            break
    return "".join(parts) + text[position:]
