# Temporal on PostgreSQL, its UI, the store, two workers, the web page with the API, and Phoenix. See docs/operations.md.
# Little here has authentication, and its passwords are defaults, so every port is on loopback.
name: threadline

x-postgres: &postgres
  image: postgres:16.15-bookworm
  restart: unless-stopped
  healthcheck:
    # Over TCP, since the image's first start runs a server on the socket alone and then restarts it.
    test: [CMD-SHELL, "pg_isready -h 127.0.0.1 -U $$POSTGRES_USER"]
    interval: 3s
    retries: 40

x-temporal-tools: &temporal-tools
  image: temporalio/admin-tools:1.31.0
  restart: on-failure:10
  entrypoint: [/bin/sh, -euc]

x-app: &app
  build: .
  restart: unless-stopped
  depends_on: # not on Phoenix: spans wait in the store
    store: { condition: service_healthy }
    temporal-namespace: { condition: service_completed_successfully }

x-app-settings: &app-settings # a name with no value comes from the shell or from .env
  TEMPORAL_ADDRESS: temporal:7233
  THREADLINE_STORE: postgresql://threadline@store/threadline
  PGPASSWORD: ${STORE_PASSWORD:-threadline}
  THREADLINE_ENCRYPTION_KEY:

services:
  store:
    <<: *postgres
    environment:
      POSTGRES_USER: threadline
      POSTGRES_PASSWORD: ${STORE_PASSWORD:-threadline}
    ports: ["127.0.0.1:${STORE_PORT:-5432}:5432"]
    volumes: [store:/var/lib/postgresql/data]

  temporal-db:
    <<: *postgres
    environment:
      POSTGRES_USER: temporal
      POSTGRES_PASSWORD: ${TEMPORAL_DB_PASSWORD:-temporal}
    volumes: [temporal-db:/var/lib/postgresql/data]

  temporal-schema:
    <<: *temporal-tools
    depends_on:
      temporal-db: { condition: service_healthy }
    environment:
      SQL_PASSWORD: ${TEMPORAL_DB_PASSWORD:-temporal}
    command:
      - |
        prepare() {
          tool="temporal-sql-tool --plugin postgres12 --ep temporal-db -p 5432 -u temporal --db $$1"
          $$tool create
          $$tool setup-schema -v 0.0
          $$tool update-schema -d "/etc/temporal/schema/postgresql/v12/$$2/versioned"
        }
        prepare temporal temporal
        prepare temporal_visibility visibility

  temporal:
    image: temporalio/server:1.31.0
    restart: unless-stopped
    depends_on:
      temporal-schema: { condition: service_completed_successfully }
    environment:
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: temporal-db
      POSTGRES_USER: temporal
      POSTGRES_PWD: ${TEMPORAL_DB_PASSWORD:-temporal}
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/threadline.yaml
    configs:
      - { source: temporal, target: /etc/temporal/threadline.yaml }
    ports: ["127.0.0.1:7233:7233"]
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "7233"]
      interval: 3s
      retries: 60

  temporal-namespace:
    <<: *temporal-tools
    depends_on:
      temporal: { condition: service_healthy }
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    command:
      - |
        until temporal operator cluster health; do sleep 1; done
        exists() { temporal operator namespace describe --namespace default >/dev/null; }
        exists || temporal operator namespace create --namespace default --retention 30d
        until temporal workflow count --namespace default; do sleep 1; done

  temporal-ui:
    image: temporalio/ui:2.49.1
    restart: unless-stopped
    depends_on:
      temporal: { condition: service_healthy }
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_CSRF_COOKIE_INSECURE: "true" # it is served over plain HTTP, and could send no signal otherwise
    ports: ["127.0.0.1:8233:8080"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080"]
      interval: 5s
      retries: 20

  phoenix:
    image: arizephoenix/phoenix:version-20.23.0
    restart: unless-stopped
    environment:
      PHOENIX_WORKING_DIR: /data
      PHOENIX_TELEMETRY_ENABLED: "false"
    ports: ["127.0.0.1:6006:6006"]
    volumes: [phoenix:/data]
    healthcheck:
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:6006/healthz')"]
      interval: 5s
      retries: 40

  worker:
    <<: *app
    deploy: { replicas: 2 }
    stop_grace_period: 40s # steps get 25 seconds to finish
    environment:
      <<: *app-settings
      OTEL_EXPORTER_OTLP_ENDPOINT: http://phoenix:6006
      OTEL_METRICS_EXPORTER: none  # Phoenix takes only traces
      OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT:
      THREADLINE_EMBEDDING_MODEL:
      OPENAI_API_KEY:
      OPENAI_BASE_URL:
      OPENAI_MODEL:
    volumes: [shop:/data] # the example shop's orders, which both workers must see
    healthcheck:
      test: [CMD, threadline, list, --limit, "1"]
      interval: 30s
      start_period: 15s

  web:
    <<: *app
    command: [threadline, web, --host, 0.0.0.0]
    environment:
      <<: *app-settings
      THREADLINE_WEB_TOKEN: ${THREADLINE_WEB_TOKEN:-threadline}
      THREADLINE_TEMPORAL_UI: http://localhost:8233
    ports: ["127.0.0.1:${WEB_PORT:-8420}:8420"]
    healthcheck:
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8420/static/mark.svg')"]
      interval: 10s
      start_period: 15s

configs:
  temporal:
    content: |
      system.enableActivityEagerExecution: [{ value: true }]
      history.transferProcessorUpdateAckInterval: [{ value: 1s }]

volumes:
  store:
  temporal-db:
  phoenix:
  shop:
