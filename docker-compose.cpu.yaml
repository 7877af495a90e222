# For a machine with no GPU: docker compose -f docker-compose.yaml -f docker-compose.cpu.yaml up -d
services:
  init:
    deploy: !reset null
  api-server:
    deploy: !reset null
  dag-processor:
    deploy: !reset null
  scheduler:
    deploy: !reset null
  worker:
    deploy: !reset null
