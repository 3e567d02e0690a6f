"""`evalkit mcp`."""

from importlib.util import find_spec

from evalkit.cli.options import DEFAULT_COMMON, CommonOptions
from evalkit.errors import ConfigurationError


def serve_mcp(*, common: CommonOptions = DEFAULT_COMMON) -> None:
    """Serve the workspace to agents over MCP, on standard input and output.

    A client can run only the apps and scorers that are registered in the workspace.
    """
    workspace = common.open_workspace()
    if find_spec("mcp") is None:
        raise ConfigurationError('The MCP server needs the extra "mcp". In the checkout: pip install ".[mcp]"')
    from evalkit.mcp.server import serve_stdio

    serve_stdio(workspace)
