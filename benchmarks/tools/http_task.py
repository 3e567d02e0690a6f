"""The quickest HTTP task that a peer's user could write."""

from contextlib import asynccontextmanager

import aiohttp


@asynccontextmanager
async def open_http_task(url):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

        async def task(input):
            async with session.post(url, json=input) as reply:
                return (await reply.json())["answer"]

        yield task
