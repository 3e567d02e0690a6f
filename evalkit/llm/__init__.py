"""The model client for OpenAI-compatible endpoints and Anthropic's Messages API."""

from evalkit.llm.client import chat, embed
from evalkit.llm.connection import check_connection
from evalkit.llm.responses import ChatReply, Embeddings, Token

__all__ = ["ChatReply", "Embeddings", "Token", "chat", "check_connection", "embed"]
