"""A MongoDB URL, and the clients that are made from it."""

import re
from typing import Any
from urllib.parse import unquote

from pymongo import MongoClient, ReadPreference, WriteConcern, errors
from pymongo.database import Database
from pymongo.read_concern import ReadConcern
from pymongo.uri_parser import split_options

from threadline.edges.store.database import place_of
from threadline.errors import SettingError

APP_NAME = "threadline"

_URL = re.compile(r"(?P<scheme>[a-z+]+)://(?:[^@/]*@)?(?P<hosts>[^@/?]+)/(?P<database>[^@/?]+)(?:\?(?P<options>.*))?")
_DEFAULTS = {"serverSelectionTimeoutMS": 3000, "connectTimeoutMS": 5000, "socketTimeoutMS": 60_000, "maxPoolSize": 10}
_MAJORITY = WriteConcern("majority", wtimeout=15_000, j=True)
_UNREADABLE = (
    "The store's URL can't be read. It looks like mongodb://USER:PASSWORD@HOST:27017/DATABASE, with the name of a "
    "database, and any @, /, : or % in the password percent-encoded."
)


class Address:
    def __init__(self, url: str) -> None:
        if not (parts := _URL.fullmatch(url)):
            raise SettingError(_UNREADABLE)
        self._url, self._database = url, unquote(parts["database"])
        self.name = f"{parts['scheme']}://{parts['hosts']}/{self._database}"
        self.place = place_of(self.name, parts["hosts"])
        try:  # the client itself would only warn of a misspelt option, and connect without TLS
            given = {name.lower() for name in split_options(parts["options"])} if parts["options"] else set()
        except (errors.PyMongoError, ValueError, TypeError, OSError) as error:
            raise SettingError(f"An option in the store's URL can't be used: {str(error).rstrip('.')}.") from None
        given |= {"maxpoolsize"} if "minpoolsize" in given else set()
        self._options = {name: value for name, value in _DEFAULTS.items() if name.lower() not in given}

    def open(self, **options: Any) -> Database[Any]:
        """The database on a new client, which hasn't connected yet."""
        given: dict[str, Any] = {**self._options, **options}
        try:
            client: MongoClient[Any] = MongoClient(self._url, connect=False, appname=APP_NAME, **given)
            return client.get_database(self._database, None, ReadPreference.PRIMARY, _MAJORITY, ReadConcern("majority"))
        except (errors.PyMongoError, ValueError, OSError):  # their messages may quote the password
            raise SettingError(_UNREADABLE) from None


def admin(client: MongoClient[Any]) -> Database[Any]:
    """Whatever the URL asks for."""
    return client.get_database("admin", None, ReadPreference.PRIMARY, WriteConcern(), ReadConcern())
