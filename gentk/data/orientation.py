"""Detection of captions that a horizontal flip would falsify.

The keyword lists favor recall: a false positive only costs one row its flip augmentation.
"""

import functools
import re
import unicodedata

#: Language -> patterns of whole words: first for sides, then for visible text.
_WORD_PATTERNS = {
    "English": (
        r"(top|bottom|upper|lower)?(left|right)(most|wards?|hand(ed)?|side)? lefty starboard"
        r" (anti|counter)?clockwise",
        r"texts? says? saying reads? reading written writing handwrit\w+ words? letter(s|ed|ing)?"
        r" signs? signage signposts? logos? label(s|l?ed)? caption(s|ed)? inscri\w+ numbers?"
        r" numbered numerals? digits? posters? banners? billboards? menus? screenshots? documents?"
        r" newspapers? headlines? titled? subtitles? slogans? graffiti calligraphy typography"
        r" fonts? watermark(s|ed)? spell(s|ed|ing) printed license maps? clocks?",
    ),
    "German, Dutch": (
        r"(links|rechts|linker|rechter)\w* (link|recht)e[mns]? uhrzeigersinn",
        r"texte \w*schrift\w* \w*schild(er|ern)? geschrieben buchstaben? wort wörter"
        r" tekst woord\w*",
    ),
    "French": (r"gauches? droite?s?", r"textes? écrite?s? mots? lettres? panneaux? pancartes?"),
    "Spanish, Portuguese": (
        r"(izquierd|derech|esquerd|direit)[oa]s?",
        r"textos? escrit[oa]s? letras? letreros? pala[bv]ras? cartel(es)? cartaz(es)? dice diz",
    ),
    "Italian, Romanian": (r"(sinistr|destr)[aeio] stâng\w* dreapt\w", r"testo scritt[aeio] scris"),
    "Nordic": (
        r"vänst(er|ra) hög(er|ra) venstre h[øö][jy]re vase[nm]\w* oike[ai]\w*",
        r"skylt skilt teksti\w* kyltti",
    ),
    "Polish, Czech": (
        r"(lew|praw)(a|e|o|y|ą|ej|ym|ego) v?(lev|prav)(o|á|é|ý|ou|ém) (na|z)(lev|prav)[ao]",
        r"n[aá]pis\w*",
    ),
    "Russian, Ukrainian": (
        r"(с|з|в|на)?(лев|лів|прав)(а|о|ее|ый|ий|ая|ое|ые|ой|ій|ом|ую|ого|ому|ым|ых|оруч)",
        r"текст\w* надпис\w* напис\w* букв\w* слов[ао] вывеск\w+ табличк\w+",
    ),
    "Greek": (r"(αριστερ|δεξ[ιί])\w*", r"κείμεν\w+ επιγραφ\w+ πινακίδ\w+"),
    "Turkish, Hungarian": (
        r"(sol|sağ)(a|da|dan|daki|[uı]nda\w*)? (bal|jobb)(ra|oldal\w*)?",
        r"yazı\w* yazan metin tabela\w* felirat\w*",
    ),
    "Indonesian, Vietnamese, Swahili": (
        r"kiri kanan trái phải kushoto kulia",
        r"teks \w*tulis\w* chữ maandishi",
    ),
    "Arabic, Persian, Urdu": (
        r"\w*(يسار|يمين|أيسر|أيمن|يسرى|يمنى|بائیں|دائیں)\w* چپ راست",
        r"(ال)?(نص|كتابة|لافتة) مكتوب\w* متن نوشته",
    ),
    "Hebrew": (r"\w*(שמאל|ימין|ימני)\w*", r"\w?(טקסט|כתוב|שלט)"),
}
#: Matched anywhere in a caption, for scripts in which `\w+` does not delimit a word.
_SUBSTRINGS = (
    "左 右 文字 字母 字样 字樣 汉字 漢字 数字 數字 写着 写有 寫著 寫有 标志 標誌 招牌 标语 文本"
    " 書かれ 書いて 看板 標識 テキスト ロゴ 왼 오른 좌측 우측 글자 글씨 문자 텍스트"
    " 간판 표지판 적힌"
    " ซ้าย ขวา ข้อความ ตัวอักษร ป้าย เขียน"
    " बाएं बाएँ बायां बायाँ बाईं बायीं बायें दाएं दाएँ दायां दायाँ दाईं दायीं दायें दाहिन लिख अक्षर"
    " বাম বাঁ ডান লেখা"
)
_KEYWORD = re.compile("|".join(" ".join(map(" ".join, _WORD_PATTERNS.values())).split()))
_SUBSTRING = re.compile("|".join(_SUBSTRINGS.split()))
_QUOTATION = re.compile(r"""["“„«「『].{1,200}?["”“»」』]|(?<!\w)['‘]\w[^'’]{0,200}\w['’](?!\w)""")
_WORD = re.compile(r"[^\W\d_]+")


def is_orientation_dependent(caption: str) -> bool:
    """Return whether `caption` names a side, mentions visible text or contains a quotation."""
    text = unicodedata.normalize("NFKC", caption).lower()
    if any(map(_is_keyword, _WORD.findall(text))):
        return True
    return bool(_QUOTATION.search(text) or (not text.isascii() and _SUBSTRING.search(text)))


@functools.lru_cache(maxsize=2**16)
def _is_keyword(word: str) -> bool:
    return len(word) <= 64 and bool(_KEYWORD.fullmatch(word))
