"""A real PostgreSQL server in a temporary directory, started from its binaries."""

import glob
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

PASSWORD = "hunter2-s3cret"


def binaries():
    found = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb")) or [shutil.which("initdb")]
    return found[-1] and Path(found[-1]).parent


def pgbouncer():
    return shutil.which("pgbouncer", path=os.environ["PATH"] + ":/usr/sbin")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Postgres:
    def __init__(self, *, fsync=False):
        self.port = free_port()
        self._options = f"-p {self.port} -h 127.0.0.1 -k '' -c max_connections=200 -c fsync={fsync}"
        self._home = Path(tempfile.mkdtemp(prefix="loopbound-postgres-"))
        self._user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        self._numbers = itertools.count()

    def __enter__(self):
        (self._home / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._home, self._user)
        self._run("initdb", "-U", "agent", "--pwfile=password", "-A", "md5", "-E", "UTF8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop("immediate")
        shutil.rmtree(self._home)

    def _run(self, program, *arguments):
        command = [binaries() / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self._home, user=self._user, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        self._run("pg_ctl", "start", "-w", "-l", "log", "-o", self._options)

    def stop(self, mode="fast"):
        self._run("pg_ctl", "stop", "-w", "-m", mode)

    @contextmanager
    def down(self, mode="fast"):
        self.stop(mode)
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def hung(self):
        """Its sockets stay open, and nothing answers on them."""
        pids = [int((self._home / "data/postmaster.pid").read_text().split()[0])]
        pids += [pid for (pid,) in self.sql("SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()")]

        def send(number):
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)

        send(signal.SIGSTOP)
        try:
            yield
        finally:
            send(signal.SIGCONT)

    @contextmanager
    def pooled(self, sessions):
        """The URL of a new database, through pgbouncer in transaction mode."""
        name, port = f"pooled{next(self._numbers)}", free_port()
        self.sql(f"CREATE DATABASE {name}")
        (self._home / "users").write_text(f'"agent" "{PASSWORD}"\n')
        (self._home / "pool.ini").write_text(f"""[databases]
{name} = host=127.0.0.1 port={self.port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = md5
auth_file = users
pool_mode = transaction
default_pool_size = {sessions}
""")
        with subprocess.Popen([pgbouncer(), "-q", "pool.ini"], cwd=self._home, user=self._user) as pooler:
            try:
                while pooler.poll() is None:
                    with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                        break
                    time.sleep(0.02)
                yield f"postgresql://agent:{PASSWORD}@127.0.0.1:{port}/{name}"
            finally:
                pooler.kill()

    def url(self, database="postgres"):
        return f"postgresql://agent:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def sql(self, statement, url=None):
        import psycopg

        with psycopg.connect(url or self.url(), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def new_url(self):
        """An empty schema of its own, which is far quicker to make than a database."""
        name = f"store{next(self._numbers)}"
        self.sql(f"CREATE SCHEMA {name}")
        return f"{self.url()}?options=-csearch_path%3D{name}"
