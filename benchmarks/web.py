"""The HTTP API in a process of its own, which counts its queries: `python -m benchmarks.web PORT`."""

import sys
from collections.abc import Sequence
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Mount, Route

from threadline import Client
from threadline.web import create_app

if __name__ == "__main__":
    client, asked = Client(), []
    query = client.store.db.query

    def counted(sql: str, parameters: Sequence[Any] = ()) -> Any:
        asked.append(None)
        return query(sql, parameters)

    client.store.db.query = counted
    routes = [Route("/queries", lambda _: JSONResponse(len(asked))), Mount("/", create_app(client=client))]
    uvicorn.run(Starlette(routes=routes), port=int(sys.argv[1]), log_level="warning", timeout_keep_alive=3600)
