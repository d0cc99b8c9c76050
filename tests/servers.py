"""Real PostgreSQL and Redis on loopback. `python -m tests.servers` installs their programs."""

import atexit
import functools
import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psycopg
from filelock import FileLock

from tests.support import ROOT, free_port

PACKAGES = ["postgresql", "pgvector", "redis-server"]
# The last before Redis changed its licence, which many hosts therefore still run.
OLD_REDIS = "7.2"
PASSWORD = "s3cret-pw"


def unprivileged():
    """Popen's arguments for PostgreSQL and PgBouncer, which will not run as root."""
    if os.getuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


@functools.cache
def programs():
    """The folder that holds the programs of both servers."""
    if named := os.environ.get("TEST_SERVERS"):
        return Path(named).resolve()
    if subprocess.run(["test", "-x", ROOT], **unprivileged()).returncode == 0:
        with FileLock(ROOT / ".servers.lock"):
            return _installed(ROOT / ".servers", PACKAGES)
    # The servers' account cannot enter the clone, and the programs cannot be moved.
    scratch = Path(tempfile.mkdtemp(prefix="langmem-tools-"))
    atexit.register(shutil.rmtree, scratch)
    scratch.chmod(0o755)
    return _installed(scratch / "servers", PACKAGES)


@functools.cache
def old_redis():
    """The folder that holds the programs of Redis `OLD_REDIS`."""
    if os.environ.get("TEST_SERVERS"):
        return programs()
    with FileLock(ROOT / ".servers.lock"):
        return _installed(ROOT / f".servers-redis-{OLD_REDIS}", [f"redis-server={OLD_REDIS}"])


def _installed(prefix, packages):
    if not (prefix / "ready").exists():
        if not shutil.which("micromamba"):
            raise RuntimeError(
                "The tests start PostgreSQL with pgvector, and Redis. Install micromamba, which "
                "fetches them, or set TEST_SERVERS to a folder that holds PostgreSQL's programs, "
                "redis-server and redis-cli."
            )
        shutil.rmtree(prefix, ignore_errors=True)
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", prefix]
        subprocess.run([*create, "--channel", "conda-forge", *packages], check=True, umask=0o022)
        (prefix / "ready").touch()
    return prefix / "bin"


class Server:
    """A process with a port and a folder of its own, from `with` to the end of its block."""

    stop_signal = signal.SIGTERM

    def __init__(self, keep=None):
        """The folder is temporary, unless `keep` names one."""
        self.port, self.process, self.keep = free_port(), None, keep
        self.folder = keep or Path(tempfile.mkdtemp(prefix="langmem-tools-"))
        self.folder.mkdir(exist_ok=True)
        self.account = unprivileged()
        if self.account:
            os.chown(self.folder, self.account["user"], self.account["group"])

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        self.stop()
        if not self.keep:
            shutil.rmtree(self.folder)

    def start(self):
        log = self.folder / "log"
        with log.open("a") as out:
            self.process = subprocess.Popen(
                self.command(), stdout=out, stderr=out, cwd=self.folder, **self.account
            )
        deadline = time.monotonic() + 120
        while not self.is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{type(self).__name__} did not start:\n{log.read_text()}")
            time.sleep(0.02)
        return self

    def stop(self):
        if self.process:
            self.process.send_signal(self.stop_signal)
            self.process.wait()


class Redis(Server):
    def __init__(self, programs=programs):
        super().__init__()
        self.url, self.account, self.programs = f"redis://127.0.0.1:{self.port}", {}, programs()

    def command(self):
        return [self.programs / "redis-server", "--bind", "127.0.0.1", "--port", str(self.port)]

    def is_ready(self):
        ping = [self.programs / "redis-cli", "-p", str(self.port), "ping"]
        return subprocess.run(ping, capture_output=True).stdout.strip() == b"PONG"


class Postgres(Server):
    """`url` is for a role that is no superuser, in a database that has pgvector."""

    # An immediate shutdown: the next start recovers as after a crash.
    stop_signal = signal.SIGQUIT

    def __init__(self, keep=None, **settings):
        super().__init__(keep)
        self.settings = settings
        self.url = f"postgresql://app:{PASSWORD}@127.0.0.1:{self.port}/memory"

    def start(self):
        if (self.folder / "data").exists():
            return super().start()
        (self.folder / "password").write_text(PASSWORD)
        (self.folder / "password").chmod(0o644)
        initdb = [programs() / "initdb", "data", "--username=admin", "--pwfile=password"]
        initdb += ["--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync"]
        subprocess.run(
            initdb, cwd=self.folder, check=True, stdout=subprocess.DEVNULL, **self.account
        )
        super().start()
        self.sql(f"CREATE ROLE app LOGIN PASSWORD '{PASSWORD}'", database="postgres")
        self.sql("CREATE DATABASE memory OWNER app", database="postgres")
        self.sql("CREATE EXTENSION vector")
        return self

    def sql(self, statement, parameters=None, database="memory"):
        """Run a statement as the superuser, and return its rows."""
        url = f"postgresql://admin:{PASSWORD}@127.0.0.1:{self.port}/{database}"
        with psycopg.connect(url, autocommit=True) as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else []

    def run(self, program, *arguments, input=None):
        """Run one of PostgreSQL's client programs, and return what it prints."""
        command = [programs() / program, *arguments]
        return subprocess.run(command, input=input, stdout=subprocess.PIPE, check=True).stdout

    def new_database(self):
        """The URL of an empty database that the role owns, and that has pgvector."""
        name = f"d{secrets.token_hex(6)}"
        self.sql(f"CREATE DATABASE {name} OWNER app")
        self.sql("CREATE EXTENSION vector", database=name)
        return f"{self.url.rpartition('/')[0]}/{name}"

    def new_store(self):
        """The location of a store in a schema that nothing else uses."""
        return f"{self.url}?schema=s{secrets.token_hex(6)}"

    def command(self):
        settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": "", **self.settings}
        options = [f"--{name}={value}" for name, value in settings.items()]
        return [programs() / "postgres", "-D", "data", "-p", str(self.port), *options]

    def is_ready(self):
        with suppress(psycopg.OperationalError):
            return self.sql("SELECT 1", database="postgres")


class Standby(Postgres):
    """A read-only replica of a `Postgres`."""

    def __init__(self, primary):
        super().__init__(**primary.settings)
        copy = [programs() / "pg_basebackup", "--pgdata=data", "--write-recovery-conf", "--no-sync"]
        copy += ["--checkpoint=fast", "--dbname", primary.url.replace("//app:", "//admin:")]
        subprocess.run(copy, cwd=self.folder, check=True, **self.account)


class PgBouncer(Server):
    """Two connections to a `Postgres`, handed round after each transaction."""

    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")

    def __init__(self, postgres):
        super().__init__()
        self.url = postgres.url.replace(f":{postgres.port}/", f":{self.port}/")
        (self.folder / "users").write_text(f'"app" "{PASSWORD}"\n')
        (self.folder / "ini").write_text(
            f"[databases]\nmemory = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\n"
            "unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\n"
            "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
        )

    def command(self):
        return [self.program, "ini"]

    def is_ready(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.url):
            return True


if __name__ == "__main__":
    programs()
    old_redis()
