"""Any text as LaTeX that plain pdfLaTeX compiles, with no package and in any font encoding."""

import re
import unicodedata

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma sigma tau "
    "upsilon phi chi psi omega"
)
_SYMBOLS = {
    **{each: f"\\{each}" for each in "&%$#_{}"},
    **{chr(0x3B1 + n): f"$\\{name}$" if name != "o" else "o" for n, name in enumerate(_GREEK.split())},
    **{
        unicodedata.lookup(f"GREEK CAPITAL LETTER {name.replace('Lambda', 'Lamda')}"): f"$\\{name}$"
        for name in ("Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma", "Phi", "Psi", "Omega")
    },
    **{
        symbol: f"\\{name}{{}}"
        for symbol, name in {
            "\\": "textbackslash",
            "~": "textasciitilde",
            "^": "textasciicircum",
            "<": "textless",
            ">": "textgreater",
            "|": "textbar",
            "\N{EN DASH}": "textendash",
            "\N{EM DASH}": "textemdash",
            "\N{LEFT SINGLE QUOTATION MARK}": "textquoteleft",
            "\N{RIGHT SINGLE QUOTATION MARK}": "textquoteright",
            "“": "textquotedblleft",
            "”": "textquotedblright",
            **dict(zip("ßøØæÆœŒłŁ", ("ss", "o", "O", "ae", "AE", "oe", "OE", "l", "L"), strict=True)),
        }.items()
    },
    "±": r"$\pm$",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "\N{MINUS SIGN}": "$-$",
    "\N{FRACTION SLASH}": "/",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "≈": r"$\approx$",
    "→": r"$\rightarrow$",
    # Only the typewriter font has these in every encoding, and some languages make the first a command.
    '"': r"\texttt{\char34}",
    "`": r"\texttt{\char96}",
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)


def escaped(text: str) -> str:
    """A character that pdfLaTeX has no glyph for is written as its code point."""
    whole = unicodedata.normalize("NFKC", " ".join(text.split()))
    # Doubled, these would be set as one other sign.
    return re.sub(r"([-',])(?=\1)", r"\1{}", "".join(map(_character, whole)))


def _character(character: str) -> str:
    if character in _SYMBOLS:
        return _SYMBOLS[character]
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if not (letter.isascii() and letter.isprintable() and len(marks) < 2 and set(marks) <= _ACCENTS.keys()):
        return f"[U+{ord(character):04X}]"
    return f"\\{_ACCENTS[marks[0]]}{{{letter}}}" if marks else letter
