"""Small named values, encrypted: host key pins, registered pools, the server's own keys."""

import sqlalchemy as sa

from anysky.state.database import Database, Transaction
from anysky.state.tables import notes
from anysky.state.vault import Vault


class StoredNotebook:
    def __init__(self, database: Database, vault: Vault) -> None:
        self._database = database
        self._vault = vault

    async def read(self, topic: str) -> dict[str, str]:
        query = sa.select(notes).where(notes.c.topic == topic).order_by(notes.c.key)
        rows = await self._database.run(lambda tx: tx.connection.execute(query).all())
        return {row.key: self._vault.unseal(row.sealed_value, str) for row in rows}

    async def get(self, topic: str, key: str) -> str | None:
        query = sa.select(notes.c.sealed_value).where(notes.c.topic == topic, notes.c.key == key)
        sealed = await self._database.run(lambda tx: tx.connection.execute(query).scalar())
        return None if sealed is None else self._vault.unseal(sealed, str)

    async def put(self, topic: str, key: str, value: str | None) -> None:
        def write(tx: Transaction) -> None:
            tx.connection.execute(notes.delete().where(notes.c.topic == topic, notes.c.key == key))
            if value is not None:
                row = {"topic": topic, "key": key, "sealed_value": self._vault.seal(value)}
                tx.connection.execute(notes.insert(), row)

        await self._database.run(write)
