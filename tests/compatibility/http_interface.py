"""The HTTP API's routes, parameters and fields as lines, read from its OpenAPI document."""

from contextlib import closing

from threadline import Client
from threadline.web.api.app import make_api
from threadline.web.api.stopping import Stopping
from threadline.web.paths import API
from threadline.web.site import Site

_DEPTH = 2  # what lies deeper is a type whose fields `threadline.types` has


def lines():
    with closing(Client()) as client:
        document = make_api(Site(client, False, None), Stopping()).openapi()
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            yield from _operation(f"{method.upper()} {API}{path}", operation, document["components"]["schemas"])


def _operation(name, operation, schemas):
    parameters = operation.get("parameters", [])
    bodies = _bodies(operation.get("requestBody", {}))
    required = [parameter["name"] for parameter in parameters if parameter.get("required")]
    required += [key for body in bodies for shape in _shapes(body, schemas) for key in shape.get("required", [])]
    yield f"{name} requires ({', '.join(sorted(required))})"
    yield from (f"{name} takes {parameter['name']} in its {parameter['in']}" for parameter in parameters)
    yield from (f"{name} takes {field} in its body" for body in bodies for field in _fields(body, schemas))
    for status, response in operation["responses"].items():
        if status.startswith("2"):
            yield from (f"{name} answers {status} with {type}" for type in response.get("content", {}))
            yield from (f"{name} gives {field}" for body in _bodies(response) for field in _fields(body, schemas))
        else:
            yield from (f"an HTTP error has {field}" for body in _bodies(response) for field in _fields(body, schemas))


def _bodies(message):
    return [content.get("schema", {}) for content in message.get("content", {}).values()]


def _shapes(schema, schemas):
    """The schema, and those that it refers to, is a list of or is a choice between."""
    yield schema
    inner = [*schema.get("anyOf", []), *schema.get("oneOf", []), *([schema["items"]] if "items" in schema else [])]
    if "$ref" in schema:
        inner.append(schemas[schema["$ref"].rpartition("/")[2]])
    for part in inner:
        yield from _shapes(part, schemas)


def _fields(schema, schemas, depth=_DEPTH):
    for shape in _shapes(schema, schemas) if depth else ():
        for name, inner in shape.get("properties", {}).items():
            yield name
            yield from (f"{name}.{field}" for field in _fields(inner, schemas, depth - 1))
