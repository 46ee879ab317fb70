# Copy .env.example to .env, fill it in, and run `docker compose up --wait`. See docs/deployment.md.
name: label-triage

x-service: &service
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-checks: &checks
  interval: 20s
  timeout: 20s
  start_period: 60s

x-triage: &triage
  <<: *service
  build: .
  environment:
    LABEL_STUDIO_URL: http://studio.triage.internal:8080
    LABEL_STUDIO_API_KEY: ${LABEL_STUDIO_API_KEY:?set it in .env}
    REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis.triage.internal:6379/0
    LABEL_TRIAGE_PASSWORD: ${LABEL_TRIAGE_PASSWORD:?set it in .env}
    LABEL_TRIAGE_BACKEND_URL: http://backend.triage.internal:9090
    LABEL_TRIAGE_PUBLIC_STUDIO_URL: ${LABEL_TRIAGE_PUBLIC_STUDIO_URL:-http://localhost:8080}
    LABEL_TRIAGE_MEDIA_HOSTS: "${LABEL_TRIAGE_MEDIA_HOSTS:-}"
    LABEL_TRIAGE_LLM_URL: "${LABEL_TRIAGE_LLM_URL:-}"
    LABEL_TRIAGE_LLM_API_KEY: "${LABEL_TRIAGE_LLM_API_KEY:-}"
    LABEL_TRIAGE_LLM_TOKEN_PRICE: "${LABEL_TRIAGE_LLM_TOKEN_PRICE:-}"
    LABEL_TRIAGE_LLM_TOKEN_CAP: "${LABEL_TRIAGE_LLM_TOKEN_CAP:-}"
    # Docker may inject proxy variables, and the token must not pass through a proxy.
    NO_PROXY: .triage.internal
    no_proxy: .triage.internal
  volumes: ["triage:/home/triage"]

services:
  label-studio:
    <<: *service
    image: heartexlabs/label-studio:1.23.2
    user: "1001"
    environment:
      LABEL_STUDIO_USERNAME: ${LABEL_STUDIO_USERNAME:?set it in .env}
      LABEL_STUDIO_PASSWORD: ${LABEL_STUDIO_PASSWORD:?set it in .env}
      # Only a legacy token can be chosen before the first start.
      LABEL_STUDIO_USER_TOKEN: ${LABEL_STUDIO_API_KEY:?set it in .env}
      LABEL_STUDIO_ENABLE_LEGACY_API_TOKEN: "true"
      DISABLE_SIGNUP_WITHOUT_LINK: "true"
      # The backend and its webhook have a private address.
      ML_BLOCK_LOCAL_IP: "false"
      SSRF_PROTECTION_ENABLED: "false"
      # Without this, an annotator may be told that no tasks are left while others hold the last seed tasks.
      fflag_fix_back_lsdv_4523_show_overlap_first_order_27022023_short: "true"
      # No calls home.
      LATEST_VERSION_CHECK: "false"
      COLLECT_ANALYTICS: "false"
      SENTRY_DSN: ""
      FRONTEND_SENTRY_DSN: ""
    ports: ["127.0.0.1:8080:8080"]
    networks:
      default:
        aliases: [studio.triage.internal]
    volumes: ["label-studio:/label-studio/data"]
    healthcheck:
      <<: *checks
      start_period: 300s  # the first start makes the database
      test: [CMD, python3, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8080/health')"]

  redis:
    <<: *service
    image: redis:7.4-alpine
    user: redis
    command: [redis-server, --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    networks:
      default:
        aliases: [redis.triage.internal]
    volumes: ["redis:/data"]
    healthcheck:
      <<: *checks
      test: [CMD, redis-cli, -e, -p, "6379", ping]

  worker:
    <<: *triage
    command: [label-triage, worker]
    depends_on:
      label-studio: {condition: service_healthy}
      redis: {condition: service_healthy}
    healthcheck:
      <<: *checks
      test: [CMD, label-triage, worker, --check]

  backend:
    <<: *triage
    command: [label-triage, serve, --host, 0.0.0.0, --port, "9090"]
    depends_on:
      worker: {condition: service_healthy}
    ports: ["127.0.0.1:9090:9090"]
    networks:
      default:
        aliases: [backend.triage.internal]  # Label Studio makes no webhook for a host name with no dot
    healthcheck:
      <<: *checks
      test:
        - CMD
        - python
        - -c
        - >-
          import os, httpx;
          login = 'label-triage', os.environ['LABEL_TRIAGE_PASSWORD'];
          httpx.get('http://127.0.0.1:9090/ready', auth=login, timeout=15, trust_env=False).raise_for_status()

volumes:
  label-studio:
  redis:
  triage:
