"""A real MCP server: `mcp_server.py LOG` on stdio, or `mcp_server.py LOG PORT` on HTTP."""

import os
import sys

from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Image
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import BlobResourceContents, EmbeddedResource, ToolAnnotations

server = MCPServer("bank", log_level="CRITICAL")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def balance(account: str) -> dict[str, int]:
    """An account's balance."""
    if account == "nobody":
        raise ToolError("There is no such account.")
    return {"balance": 100}


@server.tool()
def pay(account: str, amount: int, ctx: Context, currency: str = "EUR") -> str:
    """Pay an account."""
    with open(sys.argv[1], "a") as log:
        print(
            account,
            amount,
            currency,
            (ctx.request_context.meta or {}).get("threadline/idempotency_key"),
            file=log,
        )
    if account == "crash":
        os._exit(1)
    return f"Paid {amount} {currency}"


@server.tool(name="server.pid", annotations=ToolAnnotations(idempotent_hint=True))
def pid() -> int:
    return os.getpid()


def statement() -> list:
    def resource(name, blob):
        held = BlobResourceContents(uri=f"bank://files/{name}", mime_type="application/pdf", blob=blob)
        return EmbeddedResource(type="resource", resource=held)

    return ["March", Image(data=b"\x89PNG", format="png"), resource("a.pdf", "JVBERi0="), resource("b.pdf", "iVBORw==")]


if __name__ == "__main__":
    if os.environ.get("WITH_FILES"):
        server.tool(structured_output=False)(statement)
    if len(sys.argv) > 2:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[2]))
    else:
        server.run()
