# Airflow with sweepflow, on Postgres. `docker compose up -d` starts it.
# docs/deployment.md lists the variables, which go into a `.env` file beside this one.

x-logging: &logging
  driver: json-file
  options: {max-size: 10m, max-file: "2"}

x-sweepflow: &sweepflow
  build:
    context: .
    args:
      BASE: ${SWEEPFLOW_BASE:-python:3.11-slim-bookworm}
      PACKAGES: ${SWEEPFLOW_PACKAGES:-}
  # Reaps what jobs leave behind, and passes SIGTERM on.
  init: true
  restart: unless-stopped
  logging: *logging
  working_dir: &project ${SWEEPFLOW_PROJECT:-${PWD}}
  environment: &environment
    SWEEPFLOW_COMPOSE: "1"
    # Every command runs as the user who owns this folder.
    SWEEPFLOW_PROJECT: *project
    SWEEPFLOW_HOME: ${SWEEPFLOW_PROJECT:-${PWD}}/sweepflow-home
    AIRFLOW_HOME: ${SWEEPFLOW_PROJECT:-${PWD}}/sweepflow-home/airflow
    SWEEPFLOW_EXPERIMENTS: ${SWEEPFLOW_EXPERIMENTS:-include/experiments}
    SWEEPFLOW_GPUS: ${SWEEPFLOW_GPUS:-auto}
    SWEEPFLOW_CPU_JOBS: ${SWEEPFLOW_CPU_JOBS:-}
    SWEEPFLOW_CPUS: ${SWEEPFLOW_CPUS:-}
    SWEEPFLOW_MEMORY: ${SWEEPFLOW_MEMORY:-}
    SWEEPFLOW_LEASES: ${SWEEPFLOW_LEASES:-/tmp/sweepflow-leases}
    SWEEPFLOW_IGNORE_MB: ${SWEEPFLOW_IGNORE_MB:-}
    SWEEPFLOW_DRIVER_TIMEOUT: ${SWEEPFLOW_DRIVER_TIMEOUT:-}
    SWEEPFLOW_DISPATCHER: ${SWEEPFLOW_DISPATCHER:-}
    SWEEPFLOW_NICE: ${SWEEPFLOW_NICE:-}
    SWEEPFLOW_LOG_DAYS: ${SWEEPFLOW_LOG_DAYS:-}
    SWEEPFLOW_SITE: ${SWEEPFLOW_SITE:-}
    SWEEPFLOW_SLURM_POLL: ${SWEEPFLOW_SLURM_POLL:-}
    SWEEPFLOW_MAX_BYTES: ${SWEEPFLOW_MAX_BYTES:-}
    SWEEPFLOW_MAX_DEPENDENCIES: ${SWEEPFLOW_MAX_DEPENDENCIES:-}
    SWEEPFLOW_MAX_DEPTH: ${SWEEPFLOW_MAX_DEPTH:-}
    SWEEPFLOW_MAX_JOBS: ${SWEEPFLOW_MAX_JOBS:-}
    SWEEPFLOW_MAX_PLAN_BYTES: ${SWEEPFLOW_MAX_PLAN_BYTES:-}
    SWEEPFLOW_MAX_STEPS: ${SWEEPFLOW_MAX_STEPS:-}
  volumes:
    # At the same path as outside, so that every path that is printed or recorded is true in both.
    - &project-folder {type: bind, source: *project, target: *project}
    # The host's own leases, so that jobs in here and out there never share a GPU.
    - ${SWEEPFLOW_LEASES:-/tmp/sweepflow-leases}:${SWEEPFLOW_LEASES:-/tmp/sweepflow-leases}
  # Jobs run in the scheduler or a worker. The others need the GPUs only to count and to show them.
  deploy:
    resources:
      reservations:
        devices:
          - {driver: nvidia, count: all, capabilities: [gpu]}
  depends_on:
    init: {condition: service_completed_successfully}

x-runs-jobs: &runs-jobs
  # Data loaders and NCCL pass tensors through /dev/shm, where Docker's default is 64 MB.
  shm_size: ${SWEEPFLOW_SHM:-16gb}
  ulimits: {memlock: -1}
  # Must be longer than any job's `grace`. A stop takes only as long as the jobs do.
  stop_grace_period: ${SWEEPFLOW_STOP_GRACE:-10m}
  depends_on:
    api-server: {condition: service_healthy}

services:
  # Makes the passwords once, in a volume that no container with jobs mounts.
  secrets:
    image: &postgres postgres:17
    logging: *logging
    entrypoint: [sh, -ec]
    command:
      - |
        cd /secrets
        for name in postgres redis; do
          test -s $$name || od -An -N24 -tx1 /dev/urandom | tr -d ' \n' > $$name
        done
        echo "requirepass $$(cat redis)" > redis.conf
    volumes: ["secrets:/secrets"]

  postgres:
    image: *postgres
    logging: *logging
    restart: unless-stopped
    # Each Celery worker's processes hold connections of their own.
    command: [postgres, -c, max_connections=500]
    environment:
      POSTGRES_USER: airflow
      POSTGRES_DB: postgres
      POSTGRES_PASSWORD_FILE: /secrets/postgres
      PGPORT: ${SWEEPFLOW_POSTGRES_PORT:-15432}
    ports:
      - ${SWEEPFLOW_HEAD:-127.0.0.1}:${SWEEPFLOW_POSTGRES_PORT:-15432}:${SWEEPFLOW_POSTGRES_PORT:-15432}
    volumes: ["database:/var/lib/postgresql/data", "secrets:/secrets:ro"]
    healthcheck:
      # Over TCP, which the server that only sets the database up does not answer.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, airflow, -d, postgres]
      interval: 5s
      start_period: 2m
    depends_on:
      secrets: {condition: service_completed_successfully}

  # Writes Airflow's configuration and login into the home, migrates the database, and makes the pools.
  init:
    <<: *sweepflow
    restart: "no"
    command:
      - sh
      - -ec
      - |
        postgres=$$(cat /secrets/postgres) redis=$$(cat /secrets/redis)
        export AIRFLOW__DATABASE__SQL_ALCHEMY_CONN="postgresql+psycopg2://airflow:$$postgres@$$POSTGRES/postgres"
        export AIRFLOW__CELERY__BROKER_URL="redis://:$$redis@$$REDIS/0"
        exec sweepflow compose init
    environment:
      <<: *environment
      POSTGRES: ${SWEEPFLOW_HEAD:-postgres}:${SWEEPFLOW_POSTGRES_PORT:-15432}
      REDIS: ${SWEEPFLOW_HEAD:-redis}:${SWEEPFLOW_REDIS_PORT:-16379}
      AIRFLOW__API__HOST: ${SWEEPFLOW_HEAD:-api-server}
      AIRFLOW__API__PORT: ${SWEEPFLOW_PORT:-8080}
      AIRFLOW__API__BASE_URL: http://${SWEEPFLOW_HEAD:-127.0.0.1}:${SWEEPFLOW_PORT:-8080}
    volumes: [*project-folder, "secrets:/secrets:ro"]
    depends_on:
      postgres: {condition: service_healthy}

  api-server:
    <<: *sweepflow
    command: [sweepflow, compose, api-server]
    environment:
      <<: *environment
      # Of its container. `ports` decides who reaches it from outside.
      AIRFLOW__API__HOST: 0.0.0.0
    ports:
      - ${SWEEPFLOW_HEAD:-127.0.0.1}:${SWEEPFLOW_PORT:-8080}:${SWEEPFLOW_PORT:-8080}
    healthcheck:
      test: [CMD, bash, -c, ": > /dev/tcp/127.0.0.1/${SWEEPFLOW_PORT:-8080}"]
      interval: 5s
      start_period: 5m

  dag-processor:
    <<: *sweepflow
    command: [sweepflow, compose, dag-processor]

  scheduler:
    <<: [*runs-jobs, *sweepflow]
    command: [sweepflow, compose, scheduler]

  redis:
    profiles: [workers]
    image: redis:7.4
    logging: *logging
    restart: unless-stopped
    command: [redis-server, /secrets/redis.conf, --port, "${SWEEPFLOW_REDIS_PORT:-16379}", --save, ""]
    ports:
      - ${SWEEPFLOW_HEAD:-127.0.0.1}:${SWEEPFLOW_REDIS_PORT:-16379}:${SWEEPFLOW_REDIS_PORT:-16379}
    volumes: ["secrets:/secrets:ro"]
    depends_on:
      secrets: {condition: service_completed_successfully}

  worker:
    <<: [*runs-jobs, *sweepflow]
    profiles: [workers]
    command: [sweepflow, worker]
    # The node's own host name, which names the worker.
    uts: host
    environment:
      <<: *environment
      SWEEPFLOW_GPUS: ${SWEEPFLOW_WORKER_GPUS:-auto}
    depends_on:
      api-server: {condition: service_healthy}
      redis: {condition: service_started}

volumes:
  database:
  secrets:
