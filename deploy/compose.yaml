# The whole service on a simulated blast furnace. In this folder:
#   printf 'RAY_AUTH_TOKEN=%s\nGRAFANA_PASSWORD=%s\n' $(openssl rand -hex 32) $(openssl rand -hex 12) > .env
#   docker compose up --build
# Then sign in at http://127.0.0.1:3000 as admin, with the password in .env.
name: softsensor

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  cap_drop: [ALL]
  logging: {driver: local}  # rotated, unlike the default
  networks: [plant]

x-softsensor: &softsensor
  <<: *service
  build: {context: .., dockerfile: deploy/Dockerfile}
  init: true
  read_only: true
  tmpfs: [/tmp]
  shm_size: 512m  # Ray's object store

x-token: &token
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it in .env, as the top of compose.yaml shows}

x-files: &files
  - ./softsensor.yaml:/etc/softsensor/softsensor.yaml:ro
  - softsensor:/var/lib/softsensor

services:
  kafka:
    <<: *service
    image: apache/kafka:4.1.1
    environment:
      CLUSTER_ID: c29mdHNlbnNvci1rYWZrYQ
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 30s
      timeout: 30s
      start_period: 2m

  ray-head:
    <<: *softsensor
    command: [python, -m, softsensor.cluster.node, --host, ray-head, --port, "6379", --cpus, "0"]
    environment: *token
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/ray-head/6379"]
      start_period: 1m

  ray-worker:
    <<: *softsensor
    command: [python, -m, softsensor.cluster.node, --address, "ray-head:6379", --cpus, "2"]
    environment: *token
    depends_on:
      ray-head: {condition: service_healthy}

  plant:
    <<: *softsensor
    command: [python, -m, softsensor.demo.plant, /etc/softsensor/softsensor.yaml, --broker, "kafka:9092"]
    volumes: *files
    healthcheck:
      test: [CMD, test, -f, /var/lib/softsensor/furnace.csv]
      start_period: 1m
    depends_on:
      kafka: {condition: service_healthy}

  scorer:
    <<: *softsensor
    command: [softsensor, serve, /etc/softsensor/softsensor.yaml]
    environment: *token
    volumes: *files
    stop_grace_period: 1m
    depends_on:
      plant: {condition: service_healthy}

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    networks: [plant, view]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    <<: *service
    image: grafana/grafana:12.3.1
    networks: [view]
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in .env, as the top of compose.yaml shows}
    volumes:
      - ./grafana:/etc/grafana:ro
      - grafana:/var/lib/grafana

networks:
  plant: {internal: true}  # no route out
  view: {}  # an internal network cannot publish ports

volumes:
  kafka:
  softsensor:
  prometheus:
  grafana:
