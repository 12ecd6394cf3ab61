"""Copies one file for the benchmark: copy_file.py blocking|asyncio upload|download SOURCE DESTINATION."""

import asyncio
import sys

from sluice import AsyncClient, Client


async def copy_with_asyncio(method: str, source: str, destination: str) -> None:
    """Call a method of the asynchronous client."""
    async with AsyncClient() as client:
        await getattr(client.sandbox("box"), method)(source, destination)


client_kind, method, source, destination = sys.argv[1:]
if client_kind == "asyncio":
    asyncio.run(copy_with_asyncio(method, source, destination))
else:
    getattr(Client().sandbox("box"), method)(source, destination)
