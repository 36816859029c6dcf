# Airflow with Celery workers, on this folder's workspace and a simulated bank. Start with `make up`,
# which first writes the secrets to .env.
name: churn

x-airflow: &airflow
  build: .
  user: "${HOST_UID:?run make .env}:0"
  init: true
  restart: unless-stopped
  extra_hosts:
    - host.docker.internal:host-gateway  # for a database on this machine
  volumes:
    - .:/workspace
    - logs:/opt/airflow/logs
  environment: &environment
    AIRFLOW_HOME: /opt/airflow
    AIRFLOW__API__BASE_URL: http://127.0.0.1:8080
    AIRFLOW__API__SECRET_KEY: ${API_SECRET:?run make .env}
    AIRFLOW__API_AUTH__JWT_SECRET: ${JWT_SECRET:?run make .env}
    AIRFLOW__CELERY__BROKER_URL: redis://:${REDIS_PASSWORD:?run make .env}@redis:6379/0
    AIRFLOW__CORE__DAGS_FOLDER: /workspace/dags
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
    AIRFLOW__CORE__EXECUTOR: CeleryExecutor
    AIRFLOW__CORE__FERNET_KEY: ${FERNET_KEY:?run make .env}
    AIRFLOW__CORE__LOAD_EXAMPLES: "false"
    AIRFLOW__CORE__TASK_SUCCESS_OVERTIME: "120"  # how long a failure's alert may take
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg://postgres:${POSTGRES_PASSWORD:?run make .env}@postgres:5432/airflow
    AIRFLOW__LOGGING__BASE_LOG_FOLDER: /opt/airflow/logs
    # Those with no value are passed on from .env or the shell, if they are set there.
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
    AWS_SESSION_TOKEN:
    AWS_REGION:
    AWS_DEFAULT_REGION:
    AWS_ENDPOINT_URL:
    AWS_EC2_METADATA_DISABLED:
    CHURN_PUBLISHER:
    PGPASSWORD:
    CHURN_ALERT_URLS: ${CHURN_ALERT_URLS:-}
    CHURN_DATABASE_URL: ${CHURN_DATABASE_URL:-postgresql://postgres:${POSTGRES_PASSWORD}@postgres:5432/bank}
    CHURN_OUTPUT_URL: ${CHURN_OUTPUT_URL:-}
  depends_on:
    init: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

x-health: &health
  interval: 30s
  timeout: 30s
  retries: 5
  start_period: 90s

x-worker: &worker
  <<: *airflow
  stop_grace_period: 2m
  depends_on:
    api-server: {condition: service_healthy}

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make .env}
    configs:
      - {source: databases, target: /docker-entrypoint-initdb.d/databases.sql}
    volumes:
      - postgres:/var/lib/postgresql/data
    ports:
      - 127.0.0.1:${POSTGRES_PORT:-5433}:5432
    healthcheck:
      <<: *health
      interval: 5s
      # Over TCP, which the image opens only once it has made the databases.
      test: [CMD, pg_isready, --host, 127.0.0.1]

  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --requirepass, "${REDIS_PASSWORD:?run make .env}", --save, ""]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    healthcheck:
      <<: *health
      interval: 5s
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]

  init:
    <<: *airflow
    restart: "no"
    command: [sh, -c, airflow db migrate && churn simulate --db "$$DEMO_BANK_URL"]
    environment:
      <<: *environment
      DEMO_BANK_URL: postgresql://postgres:${POSTGRES_PASSWORD}@postgres:5432/bank
    depends_on:
      postgres: {condition: service_healthy}

  api-server:
    <<: *airflow
    command:
      - sh
      - -c
      - |
        printf '{"admin": "%s"}' "$$ADMIN_PASSWORD" > "$$AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE"
        exec airflow api-server
    environment:
      <<: *environment
      ADMIN_PASSWORD: ${ADMIN_PASSWORD:?run make .env}
      AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE: /opt/airflow/passwords.json
      CHURN_WORKSPACES: /workspace  # whose report the UI shows
    ports:
      - 127.0.0.1:8080:8080
    healthcheck:
      <<: *health
      interval: 10s
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/api/v2/monitor/health')"]

  scheduler:
    <<: *airflow
    command: [airflow, scheduler, --skip-serve-logs]
    healthcheck:
      <<: *health
      test: [CMD, airflow, jobs, check, --job-type, SchedulerJob, --local]

  dag-processor:
    <<: *airflow
    command: [airflow, dag-processor]
    healthcheck:
      <<: *health
      test: [CMD, airflow, jobs, check, --job-type, DagProcessorJob, --local]

  triggerer:
    <<: *airflow
    command: [airflow, triggerer, --skip-serve-logs]
    healthcheck:
      <<: *health
      test: [CMD, airflow, jobs, check, --job-type, TriggererJob, --local]

  # It serves the gpu queue too, unless .env turns the GPU worker on.
  cpu-worker:
    <<: *worker
    command: [airflow, celery, worker, --skip-serve-logs, --concurrency, "3",
              --celery-hostname, cpu@churn, --queues, "${CPU_WORKER_QUEUES:-default,gpu}"]
    healthcheck:
      <<: *health
      test: [CMD, celery, --app, airflow.providers.celery.executors.celery_executor.app,
             inspect, ping, --timeout, "10", --destination, cpu@churn]

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build:
      context: .
      args: {EXTRAS: "airflow,celery,mysql,s3,gpu"}
    command: [airflow, celery, worker, --skip-serve-logs, --concurrency, "1",
              --celery-hostname, gpu@churn, --queues, gpu]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
    healthcheck:
      <<: *health
      test: [CMD, celery, --app, airflow.providers.celery.executors.celery_executor.app,
             inspect, ping, --timeout, "10", --destination, gpu@churn]

configs:
  databases:
    content: |
      CREATE DATABASE airflow;
      CREATE DATABASE bank;

volumes:
  logs:
  postgres:
