# PostgreSQL with pgvector, and Redis, for langmem-tools: see docs/deploying.md.
services:
  postgres:
    image: pgvector/pgvector:pg17
    environment:
      POSTGRES_USER: memory
      POSTGRES_DB: memory
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD}
    command: postgres -c shared_buffers=512MB
    # Building a vector index in parallel needs more than Docker's 64 MB.
    shm_size: 1gb
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username memory
      interval: 2s
      retries: 30
    restart: unless-stopped

  redis:
    image: redis:8
    command: redis-server --appendonly yes --maxmemory-policy noeviction
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      test: redis-cli ping
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  postgres:
  redis:
