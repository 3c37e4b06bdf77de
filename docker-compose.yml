# A team's server on Postgres and Dask. docs/deployment.md walks through it.

x-probeboard: &probeboard
  build: .
  init: true
  restart: unless-stopped

x-password: &password ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in a .env file}

x-check: &check
  interval: 10s
  timeout: 10s
  retries: 6
  start_period: 30s

services:
  server:
    <<: *probeboard
    command: [probeboard, serve, --host, 0.0.0.0, --port, "8000", --require-tokens]
    env_file: .env # any other PROBEBOARD_ setting goes there
    environment:
      PROBEBOARD_DATABASE: postgresql://probeboard@postgres:5432/probeboard
      PROBEBOARD_SCHEDULER: tcp://scheduler:8786
      PROBEBOARD_LOG_FORMAT: json
      PGPASSWORD: *password
    ports: ["${PUBLISHED_PORT:-8000}:8000"]
    volumes: ["data:/data", "backups:/backups"]
    stop_grace_period: 1m
    depends_on:
      postgres: { condition: service_healthy }
      scheduler: { condition: service_healthy }
    healthcheck:
      <<: *check
      test: [CMD, python, -c, &get "import sys, urllib.request as r; r.build_opener(r.ProxyHandler({})).open(sys.argv[1])", "http://127.0.0.1:8000/healthz"]

  postgres:
    image: postgres:17
    user: postgres
    restart: unless-stopped
    environment:
      POSTGRES_USER: probeboard
      POSTGRES_PASSWORD: *password
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      <<: *check
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, probeboard]

  scheduler:
    <<: *probeboard
    command: [dask, scheduler, --host, 0.0.0.0, --port, "8786", --no-dashboard, --dashboard-address, "127.0.0.1:8787"]
    environment:
      # The server does its own retrying, and a task that kills workers should kill few.
      DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES: "0"
    healthcheck:
      <<: *check
      test: [CMD, python, -c, *get, "http://127.0.0.1:8787/health"]

  worker:
    <<: *probeboard
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --memory-limit, "0", --no-dashboard, --dashboard-address, "127.0.0.1:8790"]
    environment:
      PGPASSWORD: *password
    volumes: ["data:/data"]
    deploy: { replicas: 2 }
    depends_on:
      scheduler: { condition: service_healthy }
    healthcheck:
      <<: *check
      test: [CMD, python, -c, *get, "http://127.0.0.1:8790/health"]

volumes:
  data:
  database:
  backups:
