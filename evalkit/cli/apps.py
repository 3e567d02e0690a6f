"""`evalkit apps`."""

from cyclopts import App

from evalkit.cli.options import DEFAULT_COMMON, CommonOptions, omit_none, parse_json_argument
from evalkit.errors import InvalidArgumentError
from evalkit.services.argument_types import AppLike

commands = App(name="apps", help="Register and list apps.", version_flags=[])


@commands.command(name="add")
def add_app(
    name: str,
    target: str,
    /,
    *,
    version: str | None = None,
    input_schema: str | None = None,
    output: str | None = None,
    context: str | None = None,
    usage: str | None = None,
    header: list[str] | None = None,
    body: str | None = None,
    method: str | None = None,
    timeout: float | None = None,
    rate_limit: float | None = None,
    max_reply_bytes: int | None = None,
    common: CommonOptions = DEFAULT_COMMON,
) -> None:
    """Register a version of an app.

    Args:
        name: The app's name.
        target: module:function, or a URL.
        version: A name for this version. The default is its number.
        input_schema: A JSON Schema, or @file, that every input must match.
        output: For a URL: the JMESPath of the output in the response.
        context: For a URL: the JMESPath of the retrieved context.
        usage: For a URL: JSON that maps inputTokens, outputTokens and cost to a JMESPath each.
        header: For a URL: a request header, as 'Name: ${VARIABLE}'. Repeatable.
        body: For a URL: a JSON template, or @file, such as {"q": "{{ input }}"}.
        method: For a URL: the HTTP method. The default is POST.
        timeout: For a URL: seconds for one call. The default is 60.
        rate_limit: For a URL: calls per second.
        max_reply_bytes: For a URL: the maximum size of a response.
    """
    http_settings = omit_none(
        {
            "output": output,
            "context": context,
            "usage": parse_json_argument(usage, "--usage"),
            "headers": header and dict(map(_parse_header, header)),
            "body": parse_json_argument(body, "--body"),
            "method": method,
            "timeout": timeout,
            "rate_limit": rate_limit,
            "max_reply_bytes": max_reply_bytes,
        }
    )
    app: AppLike = target
    if "://" in target or target.startswith("${"):
        from evalkit.apps.http_app import HttpApp

        app = HttpApp(target, **http_settings)
    elif http_settings:
        raise InvalidArgumentError(
            f"{target} is not a URL, so it takes no HTTP settings. Remove: {', '.join(http_settings)}."
        )
    schema = parse_json_argument(input_schema, "--input-schema")
    app_id = common.open_workspace(must_exist=False).apps.add(name, app, version=version, input_schema=schema)
    common.print_result(f"Registered {app_id}.", {"appId": app_id})


@commands.command(name="list")
def list_apps(*, common: CommonOptions = DEFAULT_COMMON) -> None:
    """List each version of each app."""
    common.print_result(common.open_workspace().apps.list())


@commands.command(name="delete")
def delete_app(name: str, /, *, common: CommonOptions = DEFAULT_COMMON) -> None:
    """Delete an app's registration. Its runs are kept."""
    common.open_workspace().apps.delete(name)
    common.print_result(f"Deleted the app {name}.", {"deleted": name})


def _parse_header(line: str) -> tuple[str, str]:
    name, colon, value = line.partition(":")
    if not colon:  # The message omits the value, which may be a credential.
        raise InvalidArgumentError("--header takes 'Name: value', and one header has no colon.")
    return name.strip(), value.strip()
