"""`MCPServer`: an agent's tools from a Model Context Protocol server."""

import asyncio
import base64
import contextlib
import importlib
import os
import re
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar
from urllib.parse import urlsplit

from threadline.errors import DefinitionError, InvalidArguments, SettingError, ToolError, explain, missing_extra
from threadline.journal.values import as_text, brief, clean, fingerprint, plain
from threadline.logic.programs import files
from threadline.logic.programs.options import Duration, Retry, as_retry, optional_seconds, seconds
from threadline.logic.programs.tool import ApprovalRule, Tool

if TYPE_CHECKING:
    import mcp

    from threadline.edges.mcp_refusals import Refusal

T = TypeVar("T")

_CONTEXT = "$context"  # a keyword that no server's tool takes
_PATIENCE = 60.0  # seconds for a server to start and greet
_NOT_RUN = (-32601, -32602)  # JSON-RPC: no such method, invalid parameters


class MCPServer:
    """The tools of one MCP server. Give it to an agent among its `tools`.

    Args:
        server: A URL for streamable HTTP, or a command for stdio.
        *arguments: The command's arguments.
        env: Variables for the command, which gets only a few of the worker's unless they are given here.
        cwd: The command's working directory.
        headers: HTTP headers, for a URL.
        include: The tools to offer. Default: all. Here and below, a tool goes by the server's name for it.
        prefix: Put before each name that the model sees.
        approval: True, the names that need it, or a mapping from a name to True, False or a rule.
        idempotent: Overrides, in the same forms as `approval`. Default: what the server declares read-only or
            idempotent.
        fresh_for: For each read that can go stale, how long its result holds.
        deadline: How long an approval may wait.
        default: What is decided at the deadline.
        retry: As for `tool`.
        timeout: For each attempt at a call.
    """

    def __init__(
        self,
        server: str | os.PathLike[str],
        *arguments: str | os.PathLike[str],
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        headers: Mapping[str, str] | None = None,
        include: Collection[str] | None = None,
        prefix: str = "",
        approval: bool | Collection[str] | Mapping[str, ApprovalRule] = False,
        idempotent: bool | Collection[str] | Mapping[str, bool] = (),
        fresh_for: Mapping[str, Duration] | None = None,
        deadline: Duration | None = None,
        default: Literal["approve", "reject"] = "reject",
        retry: Retry | int = 3,
        timeout: Duration = 600.0,
    ) -> None:
        if not all(isinstance(part, str | os.PathLike) for part in (server, *arguments)):
            raise DefinitionError('Give an MCP server as a URL, or as in MCPServer("python", "server.py").')
        self._server, *self._arguments = (os.fspath(part) for part in (server, *arguments))
        self._remote = self._server.startswith(("http://", "https://"))
        # A URL's path and a command's arguments can hold keys, so errors name neither.
        name = urlsplit(self._server).netloc.rpartition("@")[2] if self._remote else self._server
        self._label = f'MCP server "{name}"'
        if (arguments or env or cwd) if self._remote else headers:
            raise DefinitionError(
                f"{self._label}: arguments, `env` and `cwd` are for a command, and `headers` for a URL."
            )
        self._env, self._headers = dict(env or {}), dict(headers or {})
        self._cwd = None if cwd is None else os.fspath(cwd)
        self._include = None if include is None else _by_tool("include", include)
        self._prefix = prefix
        self._approval: dict[str | None, ApprovalRule] = _by_tool("approval", approval)
        self._idempotent: dict[str | None, bool] = _by_tool("idempotent", idempotent)
        self._fresh_for = {name: seconds("fresh_for", span) for name, span in (fresh_for or {}).items()}
        self._shared: dict[str, Any] = {
            "deadline": optional_seconds("deadline", deadline),
            "default": default,
            "retry": as_retry(retry),
            "timeout": seconds("timeout", timeout),
        }

    @contextlib.asynccontextmanager
    async def connect(self) -> AsyncIterator[Sequence[Tool]]:
        """The server's tools, which work until the block ends. A worker does this when it starts."""
        try:
            await asyncio.to_thread(importlib.import_module, "mcp")
        except ImportError:
            raise SettingError(missing_extra(self._label, "mcp")) from None
        link = _Link(self._label, self._remote, self._client)
        try:
            offered = await link.tools()
            self._check_names({described.name for described in offered})
            yield [self._tool(link, d) for d in offered if _option(self._include or {}, d.name, self._include is None)]
        finally:
            await link.close()

    @contextlib.asynccontextmanager
    async def _client(self) -> AsyncIterator["mcp.Client"]:
        import httpx2
        import mcp
        from mcp.client.streamable_http import streamable_http_client

        from threadline.edges.mcp_refusals import raise_refusal

        async with contextlib.AsyncExitStack() as stack:
            transport: Any
            if self._remote:
                http = httpx2.AsyncClient(
                    headers=self._headers,
                    timeout=httpx2.Timeout(None, connect=30),
                    event_hooks={"response": [raise_refusal]},
                )
                transport = streamable_http_client(
                    self._server,
                    http_client=await stack.enter_async_context(http),
                    max_sse_event_size=None,
                    keep_open_on_network_error=True,
                )
            else:
                transport = mcp.StdioServerParameters(
                    command=self._server, args=self._arguments, env=self._env, cwd=self._cwd
                )
            # A result that breaks its own schema is still the result of a call that ran.
            yield await stack.enter_async_context(mcp.Client(transport, cache=None, validate_tool_results=False))

    def _check_names(self, offered: set[str]) -> None:
        """A misspelt name under `approval` would let the real tool run unasked."""
        named = {*(self._include or ()), *self._approval, *self._idempotent, *self._fresh_for}
        if unknown := sorted(name for name in named if name is not None and name not in offered):
            raise DefinitionError(
                f'{self._label} has no tool "{unknown[0]}". Its tools are: {", ".join(sorted(offered))}.'
            )

    def _tool(self, link: "_Link", described: "mcp.Tool") -> Tool:
        name, hints = described.name, described.annotations
        declared = bool(hints and (hints.read_only_hint or hints.idempotent_hint))
        idempotent = _option(self._idempotent, name, declared)

        async def function(**arguments: Any) -> Any:
            context = arguments.pop(_CONTEXT, None)
            try:
                return await link.call(name, arguments, context and context.idempotency_key)
            except _NotMade as error:
                if idempotent and error.may_pass:
                    raise
                again = (
                    " again, and an earlier attempt may have taken effect" if context and context.attempt > 1 else ""
                )
                raise ToolError(f"The call was not made{again}. {error}") from None  # so nobody need be asked

        shown = re.sub(r"[^A-Za-z0-9_-]", "_", self._prefix + name)
        return Tool(
            name=shown if len(shown) <= 64 else f"{shown[:55]}_{fingerprint(name)[:8]}",
            description=clean(described.description or described.title or ""),
            parameters=_Schema(described.input_schema),
            function=function,
            context_parameter=_CONTEXT,
            approval=_option(self._approval, name, False),
            idempotent=idempotent,
            fresh_for=self._fresh_for.get(name),
            **self._shared,
        )


def _by_tool(what: str, given: object) -> dict[str | None, Any]:
    """An option as a value for each name. The key None stands for every tool."""
    if isinstance(given, bool):
        return {None: given}
    if isinstance(given, str) or not isinstance(given, Collection):
        raise DefinitionError(f"`{what}` of an MCP server takes a list or a mapping of tool names, not {given!r}.")
    return dict(given) if isinstance(given, Mapping) else dict.fromkeys(given, True)


def _option(values: Mapping[str | None, T], name: str, default: T) -> T:
    return values.get(name, values.get(None, default))


class _NotMade(SettingError):
    """The server can't have acted on a call."""

    def __init__(self, message: str, refusal: "Refusal | None" = None) -> None:
        super().__init__(message)
        self.may_pass = refusal is None or refusal.status == 429
        self.next_retry_delay = refusal.wait if refusal else None  # the runner reads this


def _refusal(error: BaseException | None) -> "Refusal | None":
    from threadline.edges.mcp_refusals import refusal_in

    return refusal_in(error)


class _Link:
    """A connection that is made again when it is found dead.

    A task of its own holds it, because the `mcp` package must leave a connection in the task that entered it.
    """

    def __init__(
        self, label: str, remote: bool, client: Callable[[], contextlib.AbstractAsyncContextManager["mcp.Client"]]
    ) -> None:
        self._label, self._remote, self._make_client = label, remote, client
        self._client: mcp.Client | None = None
        self._holder: asyncio.Task[None] | None = None
        self._release = asyncio.Event()
        self._lock = asyncio.Lock()

    async def tools(self) -> list["mcp.Tool"]:
        import mcp

        client = await self.ready()
        try:
            page = await client.list_tools()
            tools = list(page.tools)
            while page.next_cursor:
                page = await client.list_tools(cursor=page.next_cursor)
                tools += page.tools
        except mcp.MCPError as error:
            raise SettingError(f"{self._label} doesn't list its tools ({_refusal(error) or error.message}).") from None
        return tools

    async def call(self, name: str, arguments: dict[str, Any], key: str | None) -> Any:
        """It is sent a second time only if it was refused by a server that has restarted since `ready`."""
        import mcp

        client, resent = await self.ready(), False
        while True:
            try:
                return await _call(client, name, arguments, key)
            except mcp.MCPError as error:
                if not (refusal := _refusal(error)):
                    raise
            if resent or not refusal.may_be_restart or (fresh := await self.ready()) is client:
                raise _NotMade(f"{self._label} refused it ({refusal}).", refusal)
            client, resent = fresh, True

    async def ready(self) -> "mcp.Client":
        """A client whose server just answered. A call sent to a dead one would have an unknown outcome."""
        if client := self._client:
            if (error := await _probe(client)) is None:
                return client
            refusal = _refusal(error)
            if not await self._has_lost(client, error):
                problem = f"refuses requests ({refusal})." if refusal else f"is not answering: {error.message}"
                raise _NotMade(f"{self._label} {problem}", refusal)
        async with self._lock:
            if self._client is None or self._client is client:
                await self.close()
                return await self._open()
            return self._client

    async def _has_lost(self, client: "mcp.Client", error: "mcp.MCPError") -> bool:
        """Whether the error means that the server no longer has this client's session."""
        import mcp

        if refusal := _refusal(error):
            if refusal.may_be_restart or refusal.status == 429:
                return refusal.may_be_restart
        elif isinstance(error, mcp.ConnectionClosedError | mcp.SessionNotFoundError):
            return True
        if not self._remote:
            return False
        # Servers also say so with 401, 500 or an error in a 200. A passing fault must not cost a session its state.
        with contextlib.suppress(Exception):
            async with asyncio.timeout(_PATIENCE), self._make_client() as other:
                return await _probe(other) is None and await _probe(client) is not None
        return False

    async def _open(self) -> "mcp.Client":
        opened = asyncio.get_running_loop().create_future()
        self._release = asyncio.Event()
        self._holder = holder = asyncio.create_task(self._hold(opened))
        await asyncio.wait([opened, holder], timeout=_PATIENCE, return_when=asyncio.FIRST_COMPLETED)
        if self._client:
            return self._client
        error = holder.exception() if holder.done() else TimeoutError(f"no greeting in {_PATIENCE:.0f} s")
        await self.close()
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if (refusal := _refusal(error)) and not refusal.may_be_restart:
            raise _NotMade(f"{self._label} refuses to connect ({refusal}). Check its `headers`.", refusal)
        cause = refusal or (error and (getattr(error, "message", None) or explain(error)))
        raise _NotMade(f"{self._label} can't be reached ({cause}). Check its command or URL, and its log.")

    async def _hold(self, opened: "asyncio.Future[None]") -> None:
        try:
            async with self._make_client() as self._client:
                opened.set_result(None)
                await self._release.wait()
        finally:
            self._client = None

    async def close(self) -> None:
        if holder := self._holder:
            if self._client is None and not self._release.is_set():
                holder.cancel()
            self._client = None
            self._release.set()
            await asyncio.wait([holder])
            if not holder.cancelled():
                holder.exception()  # how a dead connection ended is of no more use


async def _probe(client: "mcp.Client") -> "mcp.MCPError | None":
    import mcp

    try:
        await client.list_tools()  # the protocol no longer has a ping
    except mcp.MCPError as error:
        return error
    return None


async def _call(client: "mcp.Client", name: str, arguments: dict[str, Any], key: str | None) -> Any:
    import mcp

    meta: Any = {"threadline/idempotency_key": key} if key else None
    try:
        result = await client.call_tool(name, arguments, meta=meta)
    except mcp.MCPError as error:
        if error.code in _NOT_RUN:
            raise ToolError(error.message) from None
        raise
    blocks = [block.model_dump(exclude_none=True) for block in result.content]
    structured = result.structured_content
    if result.is_error:
        raise ToolError("\n".join(map(_as_text, blocks)) or as_text(plain(structured or "The tool failed.")))
    parts = list(_parts(blocks))
    attached = [part for part in parts if isinstance(part, files.File)]
    if structured is None:
        return "\n".join(map(str, parts)) if not attached else parts if len(parts) > 1 else parts[0]
    if isinstance(structured, dict) and structured.keys() == {"result"}:
        structured = structured["result"]  # how servers wrap a result that isn't an object
    if not attached:
        return structured
    text = as_text(plain(structured))
    repeats_data = any(_data(block) in text for block in blocks if _data(block))
    return parts if repeats_data else [structured, *attached]


def _data(block: dict[str, Any]) -> str:
    """The base64 of an image, audio or a binary resource."""
    return str(block.get("data") or block.get("resource", {}).get("blob") or "")


def _parts(blocks: list[dict[str, Any]]) -> Iterator[str | files.File]:
    """A file that can't be given is only named, since the server is not the application's to mend."""
    room = files.MAX_FILE_BYTES
    for block in blocks:
        if not _data(block):
            yield _as_text(block)
            continue
        about = block.get("resource", block)
        name = str(about.get("uri", "")).partition("?")[0].rpartition("/")[2] or None
        try:
            file = files.File(base64.b64decode(_data(block)), about.get("mime_type", "application/octet-stream"), name)
            if (size := files.size(files.attach(file))) > room:
                raise ValueError(f"the result's files are over the limit of {files.MAX_FILE_BYTES} bytes")
        except ValueError as problem:
            yield f"{_as_text(block)} is left out: {problem}."
        else:
            room -= size
            yield file


def _as_text(block: dict[str, Any]) -> str:
    """Anything but text is only named."""
    content = block.get("resource", block)
    if "text" in content:
        return str(content["text"])
    names = (block["type"], content.get("mime_type"), content.get("uri"))
    return f"[{' '.join(str(name) for name in names if name)}]"


class _Schema:
    """Parameters from a JSON Schema, so that arguments are checked before anyone is asked to approve them."""

    def __init__(self, schema: dict[str, Any]) -> None:
        from jsonschema import Draft202012Validator, SchemaError, validators  # type: ignore[import-untyped]
        from referencing import Registry

        self.schema: dict[str, Any] = {"type": "object", "properties": {}} | plain(schema)
        dialect = validators.validator_for(self.schema, default=Draft202012Validator)
        try:
            dialect.check_schema(self.schema)
        except SchemaError:
            self._validator = dialect({})  # the server has the last word anyway
        else:
            self._validator = dialect(self.schema, registry=Registry())  # an empty registry fetches nothing

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        from referencing.exceptions import Unresolvable

        with contextlib.suppress(Unresolvable):
            problems = [
                f"{'.'.join(map(str, error.absolute_path)) or 'arguments'}: {brief(error.message, 300)}"
                for error in self._validator.iter_errors(arguments)
            ]
            if problems:
                raise InvalidArguments("; ".join(problems[:10]))
        return plain(arguments)  # type: ignore[no-any-return]

    def complete(self, arguments: dict[str, Any]) -> dict[str, Any]:
        defaults = {
            name: described["default"]
            for name, described in self.schema["properties"].items()
            if name not in arguments and isinstance(described, dict) and "default" in described
        }
        try:
            return self.parse(arguments | defaults)
        except ValueError:
            return arguments
