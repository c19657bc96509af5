# Envoy on localhost:10000, two Spillway replicas that share Redis, and Prometheus on localhost:9090:
#   docker compose -f deploy/compose/compose.yaml up --build
name: spillway

services:
  envoy:
    image: docker.io/envoyproxy/envoy:v1.40.2
    ports: ["127.0.0.1:10000:10000"]
    volumes: ["./envoy.yaml:/etc/envoy/envoy.yaml:ro"]
    depends_on: [spillway]

  spillway:
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    command: [serve, --rules, /etc/spillway/example.yaml, --redis, "redis://redis:6379"]
    deploy: {replicas: 2}
    # The folder is mounted because a mount of one file goes stale when an editor replaces the file.
    volumes: ["../../config:/etc/spillway:ro"]
    read_only: true
    cap_drop: [ALL]
    stop_grace_period: 15s
    depends_on: [redis]

  redis:
    image: docker.io/library/redis:7-alpine

  prometheus:
    image: docker.io/prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["../prometheus:/etc/prometheus:ro"]
