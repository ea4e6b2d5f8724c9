"""The tokens that COCO's caption scorer compares: PTBTokenizer's, lowercased, less punctuation.

One deliberate difference: PTBTokenizer leaves a sentence in a script without word spaces as one
token, which makes every n-gram metric 0. Here such text has a token per character.
"""

import functools
import html
import unicodedata

import regex

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_LETTER = rf"[[\p{{L}}\p{{M}}]--{_UNSPACED}]"
_ALPHANUMERIC = rf"[{_LETTER}\d]"
_WORD = rf"{_LETTER}{_ALPHANUMERIC}*(?:[.!?]{_LETTER}{_ALPHANUMERIC}*)*"
_ELIDED_WORD = rf"(?:[dDoOlL]'{_ALPHANUMERIC})?{_ALPHANUMERIC}+"
_CLITIC = r"(?i:'(?:[smd]|re|ve|ll))"
_NEGATION = r"(?i:n't)"
_ACRONYM = r"[A-Za-z](?:\.[A-Za-z])+\."
_ABBREVIATION = (
    r"(?i:mrs?|ms|drs?|profs?|sens?|reps?|lt|col|gen|govs?|adm|rev|maj|sgt|cpl|pvt|capt|ste?|ave"
    r"|pres|hon|mt|ft|vs|dept|jr|sr|bros|blvd|rd|esq|etc|al|inc|cos?|corp|ltd|plc|rt|bldg|univ|assn"
    r"|intl|sq|tel|est|ext|ph\.d|cf|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec|mon|tues?|wed"
    r"|thu|thurs|fri|calif|fla|colo|conn|mich|minn|penn|tenn|[a-z])"
    r"|Mass|Miss|Ill|Wash|Ore|Pa|La|Del|Ark|Tex"
)
# The longest match applies, and the first of equal ones. Where a rule has a group, only the group
# is consumed: the remainder is context that counts toward the length.
_RULES = [
    regex.compile(f"(?V1){pattern}")
    for pattern in (
        r"(?i)(can(?=not)|gon(?=na)|wan(?=na)|got(?=ta)|lem(?=me)|gim(?=me))(?:not|na|ta|me)",
        r"(?i)('t)(?:is|was)",
        r"</?[A-Za-z][\w:.\-]*/?>",
        rf"({_WORD}){_CLITIC}",
        rf"([A-Za-z]*[A-MO-Za-mo-z]){_NEGATION}",
        _WORD,
        rf"(?:{_CLITIC}|{_NEGATION})(?![A-Za-z])",
        r"(?i)'n'|'n$|'em|'till?|'cause|'[2-9]0s|'\d\d$|[ldj]'|c'mon|li'l|ol'",
        rf"(?i)(y'){_LETTER}",
        rf"[A-HJ-XZn]'{_LETTER}{{2,}}|(?i:c'est)",
        rf"{_LETTER}+[aeiouyAEIOUY]'[aeiouA-Z]{_LETTER}*",
        r"""https?://[^"<>|()]*[^"<>|.!?(){},\-]""",
        r"""[A-Za-z0-9][^"<>|()@]{0,63}@[^"<>|().]+(?:\.[^"<>|().]+)*""",
        rf"@[A-Za-z_]\w*|\#{_LETTER}+",
        r"[\-+]?(?:\d*(?:[.:,]\d+)+|\d+)",
        r"(?:\d{1,4}[\-\u00a0])?\d{1,4}/\d{1,4}",
        rf"{_ELIDED_WORD}(?:[\-_\u2010\u2011]{_ELIDED_WORD})*",
        rf"[A-Za-z0-9][A-Za-z0-9.,]{{0,63}}(?:-(?:{_ACRONYM}|[A-Za-z0-9]+))+",
        r"[A-Za-z0-9]+(?:-[A-Za-z]+){0,2}(?:/[A-Za-z0-9]+(?:-[A-Za-z]+){0,2}){1,2}",
        r"[A-Z]+(?:[+&][A-Z]+)+|[A-Z]*\$|(?i:c\+\+|[cf]\#)",
        rf"({_WORD}\.)[,;:]",
        _ACRONYM,
        rf"(?:{_ABBREVIATION})\.",
        r"(?i)((?:nos?|figs?|ca|art|pp|op)\.)\u00a0?\d",
        r"[<>]?[:;=][\-o*']?[()DPdpO\\{@|\[\]](?![A-Za-z])",
        r"\.{3,}|[?!]+|-+|\*+|_+|\#+|@+|<<|>>",
        rf"{_UNSPACED}\p{{M}}*",
        r"(?s).",
    )
]
# The two contexts in which a token depends on the text after a space.
_BINDING_SPACE = regex.compile(r"(?i)(?<=\b\d{1,4}) (?=\d{1,4}/\d)|(?<=\b(?:nos?|figs?)\.) (?=\d)")
_ENTITY = regex.compile(r"&(?:amp|quot|apos|lt|gt);")
_DISCARDED = regex.compile(
    r"""['"`.?!,:;“”‘«»‹›„…–—―\u2010\u2011\s\p{C}\u3000-\u3004\u3008-\u3020・，！？：；（）]"""
    r"|-{1,4}|\.{3,}|[\U00010000-\U0010ffff&&\P{L}]|\ufe0f",
    regex.V1,
)
_REPLACEMENTS = str.maketrans(
    {"(": "-lrb-", ")": "-rrb-", "€": "$", "£": "#", "¢": "cents"}
    | {"½": "1/2", "¼": "1/4", "¾": "3/4", "⅓": "1/3", "⅔": "2/3"}
)
_BRACKETS = {"[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}


def tokenize_for_scoring(caption: str) -> tuple[str, ...]:
    """Return the tokens of `caption` that BLEU and CIDEr are computed on."""
    text = " ".join(unicodedata.normalize("NFC", caption).replace("’", "'").split())
    text = _ENTITY.sub(lambda match: html.unescape(match[0]), text)
    chunks = _BINDING_SPACE.sub("\u00a0", text).split(" ")
    return tuple(token for chunk in chunks for token in _tokenize_chunk(chunk))


@functools.lru_cache(maxsize=2**16)
def _tokenize_chunk(chunk: str) -> tuple[str, ...]:
    tokens, position = [], 0
    while position < len(chunk):
        matches = filter(None, (rule.match(chunk, position) for rule in _RULES))
        match = max(matches, key=lambda candidate: candidate.end())
        token = match[match.lastindex or 0]
        position += len(token)
        if not _DISCARDED.fullmatch(token):
            tokens.append(_BRACKETS.get(token) or token.lower().translate(_REPLACEMENTS))
    return tuple(tokens)
