"""Turning text into search terms. The word lists are English; other languages are matched as written."""

import re

QUERY_TERMS = 128

STOP_WORDS = frozenset(
    """a about above after again all also am an and any are aren as at be because been before being below
    between both but by can could couldn d did didn do does doesn doing don done down during each either else
    ever few for from further had has hasn have haven having he her here hers herself him himself his how i if
    in into is isn it its itself just kind kinds likely ll m many may me might more most much must my myself
    no nor not now of off on once only or other our ours out over own re s same shall she should so some such
    t than that the their theirs them themselves then there these they this those through to too type types
    under until up us ve very was wasn we were what when where whether which while who whom whose why will
    with would you your yours yourself""".split()  # noqa: SIM905
)

# A stemmer only strips endings, so it misses these.
_IRREGULAR = """become/became begin/began/begun break/broke/broken bring/brought build/built buy/bought
    catch/caught child/children choose/chose/chosen come/came draw/drew/drawn drink/drank drive/drove/driven
    eat/ate/eaten fall/fell/fallen feed/fed feel/felt fight/fought find/found fly/flew/flown foot/feet
    forget/forgot/forgotten freeze/froze/frozen get/got/gotten give/gave/given go/went/gone/goes
    grow/grew/grown hear/heard hide/hid/hidden hold/held keep/kept know/knew/known lead/led lend/lent
    lose/lost make/made man/men mean/meant meet/met pay/paid person/people ride/rode/ridden run/ran say/said
    see/saw/seen seek/sought sell/sold send/sent shoot/shot sing/sang/sung sit/sat sleep/slept
    speak/spoke/spoken spend/spent stand/stood steal/stole/stolen swim/swam take/took/taken teach/taught
    tell/told think/thought throw/threw/thrown understand/understood wake/woke wear/wore/worn win/won
    woman/women write/wrote/written"""
_BASE_FORMS = {form: forms.split("/")[0] for forms in _IRREGULAR.split() for form in forms.split("/")}

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"  # \w stops at vowel signs
_WORD = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W_{_UNSPACED}]|[{_MARKS}])+)")
_ASCII_WORD = re.compile(r"[a-z0-9]+")


def words(text: str) -> list[str]:
    """Scripts that have no spaces give each character and each pair of characters."""
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    found = []
    for run, word in _WORD.findall(text.casefold()):
        found += [word] if word else [*run, *map(str.__add__, run, run[1:])]
    return found


def terms(text: str) -> list[str]:
    return [_BASE_FORMS.get(word, word) for word in words(text) if word not in STOP_WORDS]


def query_terms(query: str) -> list[str]:
    """Each once. A long message says what it wants at one end or the other."""
    wanted = list(dict.fromkeys(terms(query)))
    del wanted[QUERY_TERMS // 2 : -QUERY_TERMS // 2]
    return wanted
