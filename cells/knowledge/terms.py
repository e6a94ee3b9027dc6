"""Text into the terms that are indexed and searched for. No input is syntax.

Where a script has no spaces between its words, each character and each pair is a term. The terms of
an entry are stored, so a change to `indexed` needs a new index.
"""

import re
import unicodedata

import apsw

MAX_QUERY_TERMS = 128

_HAN = "\u3005-\u3007\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U000323af"
_THAI_LAO_TIBETAN_BURMESE_KHMER = "\u0e00-\u109f\u1780-\u17ff"
_KANA = "\u3041-\u309f\u30a1-\u30fa\u30fc-\u30ff"
_HANGUL = "\uac00-\ud7af"  # It has spaces, but a word carries its particles.
_UNSPACED = re.compile(f"[{_HAN}{_THAI_LAO_TIBETAN_BURMESE_KHMER}{_KANA}{_HANGUL}]+")
# Characters that can be a word alone. A single kana or Thai letter says nothing.
_WORD_SIGN = re.compile(f"[{_HAN}{_HANGUL}]")
# Soft hyphens, variation selectors, and the vowel marks that Hebrew and Arabic mostly leave out.
_OPTIONAL = re.compile("[\u00ad\ufe00-\ufe0f\u05b0-\u05bd\u05c1\u05c2\u0640\u064b-\u0652]")
_TOKENIZER = ["unicode61", "remove_diacritics", "2", "categories", "L* N* M*"]

# English articles, pronouns, auxiliaries, prepositions and conjunctions. In other languages such
# words count little because they are frequent.
_FUNCTION_WORDS = """
    a about after all also am an and any are as at be because been before being both but by can
    could d did didn do does doesn doing don each for from had has have having he her hers herself
    him himself his how i if in into is isn it its itself just ll m me my myself no nor not of on or
    our ours ourselves re s she should so some such t than that the their theirs them themselves
    then there these they this those to too ve very was wasn we were what when where which while who
    whom whose why will with would you your yours yourself
"""
_STOP_WORDS = frozenset(_FUNCTION_WORDS.split())


def indexed(connection: apsw.Connection, text: str) -> list[str]:
    def spaced(run: re.Match[str]) -> str:
        return " ".join(["", *run[0], *_pairs(run[0]), ""])

    return _tokens(connection, _UNSPACED.sub(spaced, _folded(text)), stem=True)


def wanted(connection: apsw.Connection, query: str) -> list[str]:
    """The distinct terms of a query. Its stop words count only if it has nothing else."""

    def spaced(run: re.Match[str]) -> str:
        signs = _WORD_SIGN.findall(run[0]) if len(run[0]) > 1 else [run[0]]
        return " ".join(["", *_pairs(run[0]), *signs, ""])

    words = _tokens(connection, _UNSPACED.sub(spaced, _folded(query)), stem=False)
    telling = [word for word in words if word not in _STOP_WORDS] or words
    return [*dict.fromkeys(_tokens(connection, " ".join(telling), stem=True))][:MAX_QUERY_TERMS]


def _folded(text: str) -> str:
    return _OPTIONAL.sub("", unicodedata.normalize("NFKC", text).casefold())


def _pairs(run: str) -> list[str]:
    return [run[at : at + 2] for at in range(len(run) - 1)]


def _tokens(connection: apsw.Connection, text: str, *, stem: bool) -> list[str]:
    name, *options = ["porter", *_TOKENIZER] if stem else _TOKENIZER
    tokens = connection.fts5_tokenizer(name, options)(
        text.encode(), apsw.FTS5_TOKENIZE_DOCUMENT, None, include_offsets=False
    )
    return [str(token[0]) for token in tokens]
