"""Masking the credentials that an error's text quotes in a URL or a connection string. It takes linear time."""

import re

_MASK = "***"
_LONG = 16  # characters, from which a user's name or a `code` is taken for a token

_AFTER_SCHEME = re.compile(r'(:\\?/\\?/)((?:(?!://)[^\s"])*)')
_PARAMETER = re.compile(r"[?&;][\w.-]+=")
_HOST = re.compile(r"(?:\[[^\]]*\]|[^:@/?#]*)(?::\d+)?[/?]")
_IN_DSN = re.compile(r"(?<=:)[^\s:]+(?=@(?:tcp|unix)\()|(?<=:thin:)[^\s:@]+(?=@)")  # Go's MySQL driver, Oracle's JDBC

_SECRET = "pass(?:word|wd|phrase)|pwd|secret|(?:api|access|account|secret|private)[_-]?key|(?:access|auth)[_-]?token"
_SECRET_IN_QUERY = f"{_SECRET}|token|sig|signature|credentials?|authorization|jwt|(?<![a-z])(?:key|auth|pass|pw)"
_QUOTED = r"""'(?:\\.|[^'\\\n])*'?|"(?:\\.|[^"\\\n])*"?"""
_NAMED = re.compile(
    rf"""
      ( [?&\#] (?:[\w.%;-]{{0,60}}? (?:{_SECRET_IN_QUERY}) = | code= (?=[^\s&]{{{_LONG}}})) ) [^\s&"]* [^\s&"',.)>]
    | ( (?:{_SECRET}) (?:=|\ =\ ) ) (?: {_QUOTED} | \{{ (?:\}}\}}|[^}}\n])* \}}? | [^\s;]* [^\s;"',)] )
    | ( (?:{_SECRET}) ['"]:\ ? ) (?:{_QUOTED})
    """,
    re.IGNORECASE | re.VERBOSE,
)


def masked(text: str) -> str:
    """Do this before cutting the text short, since half a URL no longer shows which part is its password."""
    text = _AFTER_SCHEME.sub(lambda found: found[1] + _without_password(found[2]), text)
    if "@" in text:
        text = _IN_DSN.sub(_MASK, text)
    return _NAMED.sub(lambda found: found[found.lastindex or 0] + _MASK, text)


def _without_password(url: str) -> str:
    """For what follows `://`. A password's `@`, `/` or `#` may be unescaped, which is when errors quote it."""
    if "@" not in url or _HOST.match(url):
        return url
    first = url.index("@")
    parameter = _PARAMETER.search(url, first)
    last = url.rindex("@", 0, parameter.start() if parameter else len(url))
    user, _, password = url[:first].partition(":")
    if not password and ":" in url[first:last]:  # the user's name is an email address
        user, _, password = url[:last].partition(":")
    return (f"{user}:{_MASK}" if password and len(user) < _LONG else _MASK) + url[last:]
