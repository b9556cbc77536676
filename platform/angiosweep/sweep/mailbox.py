"""Carries messages between a trial's actor and its first Ray Train worker.

They are bytes, and this file imports little, so that the mailbox's process starts at once.
"""

import asyncio


class Mailbox:
    def __init__(self) -> None:
        self.messages: asyncio.Queue[bytes | None] = asyncio.Queue()
        self.answers: asyncio.Queue[bool] = asyncio.Queue()

    async def tell(self, message: bytes | None) -> None:
        await self.messages.put(message)

    async def ask(self, message: bytes) -> bool:
        await self.messages.put(message)
        return await self.answers.get()

    async def take(self) -> bytes | None:
        return await self.messages.get()

    async def answer(self, go_on: bool) -> None:
        await self.answers.put(go_on)
