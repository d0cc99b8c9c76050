"""Every kind of store, for the tests that must pass on all of them."""

from datetime import UTC, datetime

from langmem_tools.embedding import resolve_embedder
from langmem_tools.storage import StoreOptions, open_stores

KINDS = ["memory", "folder", "encrypted", "server", "cloud", "redis"]
KINDS += ["postgres", "postgres-sealed", "postgres-large"]


def arguments_for(kind, request):
    """`MemoryEngine`'s arguments for a store of one kind, which tests share by tenant."""
    if kind in ("server", "cloud"):
        server = request.getfixturevalue("shared_server")
        return {"location": server.url if kind == "server" else server.cloud_like_client()}
    if kind == "redis":
        routes = dict.fromkeys(
            ("session", "workspace", "user"), request.getfixturevalue("redis_url")
        )
        return {"location": ":memory:", "scope_stores": routes}
    if kind.startswith("postgres"):
        url = request.getfixturevalue("postgres").new_store()
        return {
            "location": f"{url}&large_owner=0" if kind == "postgres-large" else url,
            "encryption_key": "correct horse" if kind == "postgres-sealed" else None,
        }
    if kind == "memory":
        return {"location": ":memory:"}
    folder = request.getfixturevalue("tmp_path_factory").mktemp(kind)
    return {"location": folder, "encryption_key": "correct horse" if kind == "encrypted" else None}


def store_of(kind, request):
    """A bare `Store` of one kind, with no engine before it."""
    arguments = arguments_for(kind, request)
    options = StoreOptions(arguments.get("encryption_key"), resolve_embedder(None))
    routes = arguments.get("scope_stores")
    return open_stores(arguments["location"], routes, options, lambda: datetime.now(UTC))
