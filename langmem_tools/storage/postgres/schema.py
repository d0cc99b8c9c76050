"""The tables, their migrations, and the locks on them: see docs/storage-format.md."""

import zlib
from collections.abc import Iterable

from psycopg import errors
from psycopg.types.json import Jsonb

from langmem_tools.errors import ConfigurationError, StoreError
from langmem_tools.storage.manifest import Manifest
from langmem_tools.storage.postgres.connection import INCOMPLETE_ADVICE, PostgresConnection
from langmem_tools.storage.protocol import StoreOptions

# The most that pgvector can index. Of a longer vector, the database sees this many dimensions.
MAX_DIMENSIONS = 4_000
_OLDEST_PGVECTOR = [0, 8]
# Owners and ledgers share this many locks, so that a large write cannot exhaust the server's.
_LOCKS = 1024

# A released migration never changes: add another.
MIGRATIONS = [
    """
    CREATE TABLE {schema}.store (
        version integer NOT NULL,
        manifest jsonb,
        generation uuid NOT NULL DEFAULT gen_random_uuid()
    );
    INSERT INTO {schema}.store VALUES (0);
    CREATE TABLE {schema}.owners (
        owner text COLLATE "C" PRIMARY KEY,
        name text NOT NULL,
        size integer NOT NULL,
        revision uuid NOT NULL DEFAULT gen_random_uuid()
    );
    CREATE TABLE {schema}.memories (
        owner text COLLATE "C",
        id text COLLATE "C",
        sequence bigint GENERATED ALWAYS AS IDENTITY,
        author text COLLATE "C" NOT NULL,
        expires_at timestamptz,
        in_graph boolean NOT NULL,
        embedding {vector}.halfvec,
        keys bigint[],
        term_count integer,
        pinned boolean,
        searchable boolean,
        version integer,
        created_at timestamptz,
        updated_at timestamptz,
        valid_from timestamptz,
        ends_at timestamptz,
        due_at timestamptz,
        conversation text,
        position integer,
        tenant text,
        scope text,
        owner_ids text[],
        created_by text,
        type text,
        subject text,
        topic text,
        tags text[],
        superseded_by text,
        content text,
        metadata jsonb,
        payload text NOT NULL,
        packed_embedding text,
        PRIMARY KEY (owner, id)
    );
    ALTER TABLE {schema}.memories
        SET (toast_tuple_target = 4080),
        ALTER embedding SET STORAGE MAIN, ALTER keys SET STORAGE MAIN,
        ALTER content SET STATISTICS 0, ALTER payload SET STATISTICS 0,
        ALTER subject SET STATISTICS 0, ALTER topic SET STATISTICS 0,
        ALTER tags SET STATISTICS 0, ALTER metadata SET STATISTICS 0,
        ALTER embedding SET STATISTICS 0, ALTER packed_embedding SET STATISTICS 0;
    CREATE INDEX ON {schema}.memories (owner, sequence);
    CREATE INDEX ON {schema}.memories (owner, created_at, sequence);
    CREATE INDEX ON {schema}.memories (owner) WHERE NOT in_graph;
    CREATE INDEX ON {schema}.memories (owner) WHERE pinned;
    CREATE INDEX ON {schema}.memories (owner) WHERE version > 0;
    CREATE INDEX ON {schema}.memories (owner, due_at) WHERE due_at IS NOT NULL;
    CREATE INDEX ON {schema}.memories (owner, hashtext(conversation), position)
        WHERE conversation IS NOT NULL;
    CREATE INDEX ON {schema}.memories (author);
    CREATE INDEX ON {schema}.memories (expires_at) WHERE expires_at IS NOT NULL;
    CREATE INDEX memories_keys ON {schema}.memories USING gin (keys) WITH (fastupdate = off);
    CREATE TABLE {schema}.windows (
        owner text COLLATE "C",
        id text COLLATE "C",
        number integer,
        in_graph boolean NOT NULL,
        embedding {vector}.halfvec NOT NULL,
        PRIMARY KEY (owner, id, number),
        FOREIGN KEY (owner, id) REFERENCES {schema}.memories ON DELETE CASCADE
    );
    ALTER TABLE {schema}.windows ALTER embedding SET STORAGE MAIN, ALTER embedding SET STATISTICS 0;
    CREATE TABLE {schema}.uses (
        owner text COLLATE "C",
        id text COLLATE "C",
        sequence bigint GENERATED ALWAYS AS IDENTITY,
        access_count bigint NOT NULL,
        last_accessed_at timestamptz,
        PRIMARY KEY (owner, id),
        FOREIGN KEY (owner, id) REFERENCES {schema}.memories ON DELETE CASCADE
    );
    CREATE INDEX ON {schema}.uses (owner, sequence);
    CREATE TABLE {schema}.versions (
        owner text COLLATE "C",
        id text COLLATE "C",
        version_id text COLLATE "C",
        author text COLLATE "C" NOT NULL,
        payload text NOT NULL,
        PRIMARY KEY (owner, id, version_id)
    );
    CREATE INDEX ON {schema}.versions (author);
    CREATE TABLE {schema}.set_aside (LIKE {schema}.versions);
    ALTER TABLE {schema}.versions ALTER payload SET STATISTICS 0;
    ALTER TABLE {schema}.set_aside ALTER payload SET STATISTICS 0;
    CREATE TABLE {schema}.ledgers (
        key text COLLATE "C",
        position integer,
        payload text NOT NULL,
        PRIMARY KEY (key, position)
    );
    """,
    # Without a key or a replica identity, a table that is published cannot be changed.
    # New terms are added to their index in batches, or else each row costs more than the last.
    # Every search reads the batch that is waiting, so it is as small as PostgreSQL allows.
    """
    ALTER TABLE {schema}.store REPLICA IDENTITY FULL;
    ALTER TABLE {schema}.set_aside REPLICA IDENTITY FULL;
    ALTER INDEX {schema}.memories_keys SET (fastupdate = on, gin_pending_list_limit = 64);
    UPDATE {schema}.store
        SET manifest = manifest || jsonb_build_object('format', 3), generation = DEFAULT;
    """,
]
TABLES = ("store", "owners", "memories", "windows", "uses", "versions", "set_aside", "ledgers")


def lock(connection: PostgresConnection, keys: Iterable[str] | None, timeout: float) -> None:
    """Begin a transaction that keeps other writers off these keys, or with None off the store."""
    store = zlib.crc32(connection.schemas["schema"].encode()) >> 1
    if keys is None:
        connection.patience = None
        locks = [f"SELECT pg_advisory_xact_lock({store}, -1)"]
    else:
        # In one order, so that no two writers wait for each other.
        numbers = sorted({zlib.crc32(key.encode()) % _LOCKS for key in keys})
        locks = [
            # A writer that stalls must not hold up the others for good.
            "SET LOCAL idle_in_transaction_session_timeout = '5min'",
            f"SELECT pg_advisory_xact_lock_shared({store}, -1)",
            f"SELECT pg_advisory_xact_lock({store}, n) FROM unnest(ARRAY{numbers}::int[]) n",
        ]
    connection.rows(
        "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL enable_seqscan = off; SET LOCAL jit = off;"
        f"SET LOCAL lock_timeout = {min(max(int(timeout * 1000), 1), 2**31 - 1)};" + ";".join(locks)
    )


def prepare(connection: PostgresConnection, options: StoreOptions, timeout: float) -> bool:
    """Create or migrate the tables, and leave the caller to commit. Processes take turns here.

    Returns whether the rows are an earlier release's.
    """
    if (version := _version(connection)) == len(MIGRATIONS) and _find_pgvector(connection):
        return False
    first = None if version else options.first_manifest()
    if version == 0 and first is None:
        raise StoreError("There is no store in that schema of the database. Check the URL.")
    lock(connection, None, timeout)
    if not _find_pgvector(connection):
        _install_pgvector(connection)
    if not connection.rows("SELECT to_regnamespace('{schema}')")[0][0]:
        connection.rows("CREATE SCHEMA {schema}")
    version = _version(connection)
    for migration in MIGRATIONS[version:]:
        connection.rows(migration)
    connection.rows("UPDATE {schema}.store SET version = %s", [len(MIGRATIONS)])
    if version == 0 and first:
        write_manifest(connection, first)
    return 0 < version < len(MIGRATIONS)


def read_manifest(connection: PostgresConnection) -> Manifest:
    return Manifest.from_row(connection.rows("SELECT manifest FROM {schema}.store")[0][0])


def write_manifest(connection: PostgresConnection, manifest: Manifest) -> None:
    connection.rows(
        "UPDATE {schema}.store SET manifest = %s, generation = DEFAULT", [Jsonb(manifest.to_row())]
    )
    # One index for each length of vector, so that re-embedding drops none and blocks no reader.
    size = min(len(manifest.signature.probe), MAX_DIMENSIONS)
    connection.rows(
        f"CREATE INDEX IF NOT EXISTS windows_{size} ON {{schema}}.windows "
        f"USING hnsw ((embedding::{{vector}}.halfvec({size})) {{vector}}.halfvec_ip_ops) "
        f"WHERE in_graph AND {{vector}}.vector_dims(embedding) = {size}"
    )


def _version(connection: PostgresConnection) -> int:
    """How many migrations the schema has had. Refuses tables that are not ours, or not whole."""
    # Not to_regclass, whose cache would miss what another process has just created.
    columns = connection.rows(
        "SELECT relname::text, attname::text FROM pg_class c "
        "JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_attribute ON attrelid = c.oid "
        "WHERE nspname = trim('{schema}', '\"') AND relname = ANY(%s)",
        [list(TABLES)],
    )
    if not (found := {table for table, _ in columns}):
        return 0
    if ("store", "generation") not in columns:
        raise ConfigurationError(
            f"The schema {connection.schemas['schema']} has another program's table {min(found)}, "
            "whose name the store needs. Leave schema out of the URL, or name a new one."
        )
    if not (rows := connection.rows("SELECT version FROM {schema}.store")):
        raise StoreError(f"The store's tables are empty. {INCOMPLETE_ADVICE}")
    version: int = rows[0][0]
    if version > len(MIGRATIONS):
        raise StoreError(
            f"This store's tables have version {version}, newer than the {len(MIGRATIONS)} that "
            "this langmem-tools reads. Nothing was changed. Upgrade langmem-tools."
        )
    if missing := set(TABLES) - found:
        raise StoreError(f"The store lacks its table {min(missing)}. {INCOMPLETE_ADVICE}")
    return version


def _find_pgvector(connection: PostgresConnection) -> bool:
    """Whether the extension is installed. If so, the connection learns its schema."""
    for version, schema, is_usable, role in connection.rows(
        "SELECT extversion, extnamespace::regnamespace, "
        "has_schema_privilege(extnamespace, 'USAGE'), quote_ident(current_user) "
        "FROM pg_extension WHERE extname = 'vector'"
    ):
        if [int(part) for part in version.split(".")[:2]] < _OLDEST_PGVECTOR:
            raise StoreError(
                f"The database has pgvector {version}, and this needs 0.8 or later. "
                "Install that, and run ALTER EXTENSION vector UPDATE."
            )
        if not is_usable:
            raise StoreError(
                f"The role may not use the schema {schema}, which holds pgvector. "
                f"Have its owner run GRANT USAGE ON SCHEMA {schema} TO {role}."
            )
        connection.schemas["vector"] = schema
        return True
    return False


def _install_pgvector(connection: PostgresConnection) -> None:
    try:
        # Stores in other schemas may be starting too.
        connection.rows(
            "SELECT pg_advisory_xact_lock(0, -2); CREATE EXTENSION IF NOT EXISTS vector"
        )
    except (errors.InsufficientPrivilege, errors.FeatureNotSupported, errors.UndefinedFile):
        raise StoreError(
            "The database lacks the pgvector extension. Install pgvector 0.8 or later on the "
            "server, and have a superuser run CREATE EXTENSION vector in this database."
        ) from None
    _find_pgvector(connection)
