"""Access to managed prompts from inside an app. `ws.prompts` adds and publishes them."""

from evalkit.prompts.middleware import ASGIMiddleware, WSGIMiddleware
from evalkit.prompts.prompt import Prompt
from evalkit.prompts.resolution import get

__all__ = ["ASGIMiddleware", "Prompt", "WSGIMiddleware", "get"]
