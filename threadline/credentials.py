"""Masking the credentials that an error's text quotes in a URL, a connection string or a header."""

import re

_MASK = "***"
_LONG = 16  # characters, from which a user's name or a `code` is taken for a token

_PORT = r"""\d{1,5}(?![^\s"',;:.)>/?])"""
_AFTER_SCHEME = re.compile(
    rf"""
    (:\\?/\\?/)
    ( (?: [\w.%+-]{{0,60}} : (?!{_PORT}|\s) (?:(?!://)[^\n/]){{1,100}}? (?=@) )?  # with spaces or quotes
      (?:(?!://)[^\s"])* )
    """,
    re.VERBOSE,
)
_PARAMETER = re.compile(r"[?&;][\w.-]+=")
_HOSTS = re.compile(r"(?:\[[^\]]*\]|[^:@/?#;]*)(?::\d+(?:,[\w.-]+:\d+)*)?(?:[/?]|;\w+=)")
_DIGITS_FIRST = re.compile(r"\w+:\d+/[^@?/][^@?]*@[\w.-]+[:/]")  # a password such as 12/ab, and not a port and a path
_ELSEWHERE = re.compile(
    r"""
      (?<=:) [^\s:]+ (?=@(?:tcp|unix)\()  # Go's MySQL driver
    | (?<=:thin:) [^\s:@]+ (?=@)  # Oracle's JDBC
    | (?<=nonnumeric\ port:\ ') [^\n]{1,100} (?=@)  # urllib
    | (?<=Bearer\ ) [\w.~+/=-]{16,}
    | (?:(?<=['"]Basic\ )|(?<=:\ Basic\ )) [A-Za-z0-9+/]{8,} =* (?=['"\\\r\n]|$)
    """,
    re.VERBOSE,
)
_SHORTENED = re.compile(r"(://[\w.%+-]{0,60}:)(?!\d+[/.])[^\s@:]{1,30}?(?=\.\.\.)")  # as pydantic quotes an input

_SECRET = "pass(?:word|wd|phrase)|pwd|secret|(?:api|access|account|secret|private)[_-]?key|(?:access|auth)[_-]?token"
_SECRET_IN_QUERY = f"{_SECRET}|token|sig|signature|credentials?|authorization|jwt|(?<![a-z])(?:key|auth|pass|pw)"
_QUOTED = r"""'(?:\\.|[^'\\\n])*'?|"(?:\\.|[^"\\\n])*"?"""
_NAMED = re.compile(
    rf"""
      ( [?&\#] (?:[\w.%;-]{{0,60}}? (?:{_SECRET_IN_QUERY}) = | code= (?=[^\s&]{{{_LONG}}})) ) [^\s&"]* [^\s&"',.)>]
    | ( (?:{_SECRET}) (?:=|\ =\ ) ) (?: {_QUOTED} | \{{ (?:\}}\}}|[^}}\n])* \}}?
        | [^;=\n]{{1,100}} (?=;(?:\w[\w\ ]{{0,40}}=|['"]|$)) | [^\s;]* [^\s;"',)] )
    | ( (?:{_SECRET}) ['"]:\ ? ) (?:{_QUOTED})
    """,
    re.IGNORECASE | re.VERBOSE,
)


def masked(text: str) -> str:
    """In linear time. Do this before cutting the text short, since half a URL doesn't show its password's end."""
    text = _AFTER_SCHEME.sub(lambda found: found[1] + _without_password(found[2]), text)
    text = _ELSEWHERE.sub(_MASK, _SHORTENED.sub(rf"\1{_MASK}", text))
    return _NAMED.sub(lambda found: found[found.lastindex or 0] + _MASK, text)


def _without_password(url: str) -> str:
    """For what follows `://`. A password's `@`, `/` or `#` may be unescaped, which is when errors quote it."""
    if "@" not in url or (_HOSTS.match(url) and not _DIGITS_FIRST.match(url)):
        return url
    first = url.index("@")
    parameter = _PARAMETER.search(url, first)
    last = url.rindex("@", 0, parameter.start() if parameter else len(url))
    user, _, password = url[:first].partition(":")
    if not password and ":" in url[first:last]:  # the user's name is an email address
        user, _, password = url[:last].partition(":")
    return (f"{user}:{_MASK}" if password and len(user) < _LONG else _MASK) + url[last:]
