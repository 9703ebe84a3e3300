# An S3 store, MLflow and lipsync on one machine, for trying them out. See docs/clusters.md.
name: lipsync

x-image: &image
  build: {context: .., dockerfile: infra/Dockerfile}

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?put it in infra/.env}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?put it in infra/.env}

services:
  s3:
    image: chrislusf/seaweedfs:4.18
    command:
      - server
      - -dir=/data
      # The master, the volume server and the filer check no keys, so only the gateway leaves loopback.
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port=8333
      - -s3.port.iceberg=0
      - -master.telemetry=false
      - -master.volumePreallocate=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
    environment:
      <<: *s3-keys
      WEED_JWT_FILER_SIGNING_KEY: ${S3_SIGNING_KEY:?put it in infra/.env}
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      retries: 24

  mlflow:
    <<: *image
    command:
      - mlflow
      - server
      - --app-name=basic-auth
      - --host=0.0.0.0
      - --port=5000
      - --allowed-hosts=mlflow:5000,localhost:5000,127.0.0.1:5000
      - --workers=1
      - --backend-store-uri=sqlite:///mlflow.db
      - --artifacts-destination=artifacts
    environment:
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_PASSWORD:?put it in infra/.env}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SIGNING_KEY:?put it in infra/.env}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports: ["127.0.0.1:5000:5000"]
    volumes: ["mlflow:/home/lipsync/work"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:5000/health"]
      interval: 5s
      retries: 24

  # docker compose run --rm lipsync COMMAND. Its Ray is embedded, and publishes no port.
  lipsync:
    <<: *image
    profiles: [command]
    entrypoint: [lipsync]
    command: [--help]
    init: true
    shm_size: 2gb
    environment:
      <<: *s3-keys
      AWS_ENDPOINT_URL: http://s3:8333
      AWS_DEFAULT_REGION: us-east-1
      AWS_EC2_METADATA_DISABLED: "true"
      MLFLOW_TRACKING_URI: http://mlflow:5000
      MLFLOW_TRACKING_USERNAME: admin
      MLFLOW_TRACKING_PASSWORD: ${MLFLOW_PASSWORD:?put it in infra/.env}
    depends_on:
      s3: {condition: service_healthy}
      mlflow: {condition: service_healthy}

volumes:
  s3:
  mlflow:
