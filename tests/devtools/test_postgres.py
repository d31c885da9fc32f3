import asyncpg
import pytest

from devtools.postgres import Postgres
from tests.services import skip_if_missing


async def test_a_database_is_empty_and_utf8(postgres_url):
    connection = await asyncpg.connect(postgres_url)
    try:
        assert await connection.fetch("SELECT * FROM pg_stat_user_tables") == []
        assert await connection.fetchval("SHOW server_encoding") == "UTF8"
    finally:
        await connection.close()


@pytest.mark.slow
def test_a_server_is_durable_by_default():
    with skip_if_missing(), Postgres() as server:
        assert server.execute("SHOW fsync") == "on"


async def test_a_wrong_password_is_refused(postgres):
    with pytest.raises(asyncpg.InvalidPasswordError):
        await asyncpg.connect(postgres.url.replace(postgres.password, "wrong"))


def test_a_restart_keeps_the_address_and_the_data(postgres, postgres_url):
    database = postgres_url.rpartition("/")[2]
    postgres.execute("CREATE TABLE kept AS SELECT 'é' AS word", database)
    first_pid = postgres.pid

    postgres.restart()

    assert postgres.pid != first_pid
    assert postgres.execute("SELECT word FROM kept", database) == "é"
