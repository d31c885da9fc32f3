"""A throwaway PostgreSQL server."""

import os
import pwd
import re
import secrets
import signal
from pathlib import Path
from typing import Any

from devtools import tools
from devtools.commands import run
from devtools.errors import DevtoolsError
from devtools.ports import LOOPBACK, free_port
from devtools.server import Server


class Postgres(Server):
    """UTF-8, with a password and by default with fsync on, as in production."""

    name = "postgres"
    ready_message = "database system is ready to accept connections"
    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to leave.

    def __init__(self, *, detached: bool = False, fsync: bool = True) -> None:
        self._programs = tools.find_postgres()
        super().__init__(detached=detached)
        self._fsync = fsync
        self.port = free_port()
        self.user = "spanjudge"
        self.password = secrets.token_hex(12)
        self.url = self.database_url("postgres")

    def database_url(self, name: str) -> str:
        return f"postgresql://{self.user}:{self.password}@{LOOPBACK}:{self.port}/{name}"

    def create_database(self, name: str, template: str = "template1") -> str:
        """Create an empty database and return its URL."""
        self.execute(f'CREATE DATABASE "{name}" TEMPLATE "{template}"')
        return self.database_url(name)

    def drop_database(self, name: str) -> None:
        self.execute(f'DROP DATABASE "{name}" WITH (FORCE)')

    def execute(self, sql: str, database: str = "postgres") -> str:
        """Run one statement and return its rows as text."""
        options = ("--no-psqlrc", "--quiet", "--tuples-only", "--no-align", f"--command={sql}")
        return self._run("psql", database, *options).strip()

    def dump(self, database: str) -> str:
        """As SQL, less the settings that only this version of PostgreSQL may know."""
        sql = self._run("pg_dump", database, "--no-owner", "--no-privileges")
        return re.sub(r"(?m)^(SET \w+ = |\\(un)?restrict ).*\n", "", sql)

    def restore(self, database: str, sql: str) -> None:
        (script := self.directory / "restore.sql").write_text(sql, encoding="utf-8")
        self._run("psql", database, "--no-psqlrc", "--set=ON_ERROR_STOP=1", f"--file={script}")

    def _run(self, program: str, database: str, *options: str) -> str:
        return run(
            self._programs / program,
            f"--dbname=postgresql://{self.user}@{LOOPBACK}:{self.port}/{database}",
            *options,
            env={"PGPASSWORD": self.password, "PGCLIENTENCODING": "UTF8"},
        )

    def _initialise(self) -> None:
        password_file = self.directory / "password"
        password_file.write_text(self.password)
        if account := _account_in_place_of_root():
            for path in (self.directory, password_file):
                os.chown(path, account.pw_uid, account.pw_gid)
        try:
            run(
                self._programs / "initdb",
                f"--pgdata={self.directory / 'data'}",
                f"--username={self.user}",
                f"--pwfile={password_file}",
                *("--auth=scram-sha-256", "--encoding=UTF8", "--locale=C"),
                "--no-sync",  # Applies to initdb alone.
                **self._popen_options(),
            )
        except PermissionError as error:
            raise DevtoolsError(
                f"PostgreSQL's user may not run {self._programs} or enter {self.directory}: "
                "set SPANJUDGE_TOOLS_DIR and TMPDIR to folders that every user can read"
            ) from error

    def _command(self) -> list[str | Path]:
        return [
            self._programs / "postgres",
            *("-D", str(self.directory / "data")),
            f"--port={self.port}",
            f"--listen_addresses={LOOPBACK}",
            "--unix_socket_directories=",
            "--max_connections=200",
            "--logging_collector=off",
            f"--fsync={self._fsync}",
        ]

    def _popen_options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"cwd": self.directory, "env": {**os.environ, "LC_ALL": "C"}}
        if account := _account_in_place_of_root():
            options |= {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        return options


def _account_in_place_of_root() -> pwd.struct_passwd | None:
    """PostgreSQL refuses to run as root."""
    return pwd.getpwnam("nobody") if os.geteuid() == 0 else None
