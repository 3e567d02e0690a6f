"""A loopback server in a process of its own: an app that takes 50 ms, an instant one, and an instant model."""

import asyncio
import json
import multiprocessing
import socket
from contextlib import contextmanager

from aiohttp import web

LATENCY = 0.05


async def _answer_immediately(request):
    return web.json_response({"answer": (await request.json())["question"][:5]})


async def _answer_after_delay(request):
    await asyncio.sleep(LATENCY)
    return await _answer_immediately(request)


async def _answer_chat(request):
    body = await request.json()
    fields = body.get("response_format", {}).get("json_schema", {}).get("schema", {}).get("properties", {})
    content = json.dumps({name: field.get("enum", ["Fine."])[0] for name, field in fields.items()})
    choice = {"message": {"role": "assistant", "content": content}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 100, "completion_tokens": 10}
    return web.json_response({"model": body["model"], "choices": [choice], "usage": usage})


def _serve(listener):
    app = web.Application()
    app.add_routes(
        [
            web.post("/slow", _answer_after_delay),
            web.post("/instant", _answer_immediately),
            web.post("/v1/chat/completions", _answer_chat),
        ]
    )
    web.run_app(app, sock=listener, print=None, access_log=None, backlog=1024)


@contextmanager
def serve_app():
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        process = multiprocessing.get_context("spawn").Process(target=_serve, args=(listener,), daemon=True)
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            process.kill()
