# A playground: sample topics land in HDFS, and http://localhost:3000 shows them. `down` deletes all data.
#
#   docker compose up --build
#   docker compose --profile debezium --profile hive up --build
#
# Nothing here asks for a password, so ports are published on loopback only. See docs/deployment.md.
name: lakefeed

x-hadoop: &hadoop
  image: apache/hadoop:3.4.3
  environment:
    CORE-SITE.XML_fs.defaultFS: hdfs://namenode:8020
    HDFS-SITE.XML_dfs.namenode.rpc-address: namenode:8020
    HDFS-SITE.XML_dfs.namenode.name.dir: /tmp/hdfs/name
    HDFS-SITE.XML_dfs.replication: 1
    HDFS-SITE.XML_dfs.permissions.enabled: "false"
    ENSURE_NAMENODE_DIR: /tmp/hdfs/name

x-patience: &patience { interval: 10s, timeout: 30s, retries: 30 }
x-healthy: &healthy { condition: service_healthy }

services:
  lakefeed:
    build: .
    image: lakefeed:local
    environment:
      KAFKA_BROKERS: kafka:19092
      REGISTRY_URL: http://registry:8081
      LAKE_URL: hdfs://namenode:8020/lake
      METRICS_LISTEN: 0.0.0.0:9464
    volumes: [./config/compose/lakefeed.toml:/etc/lakefeed/lakefeed.toml:ro]
    stop_grace_period: 1m
    depends_on: { kafka: *healthy, registry: *healthy, datanode: *healthy }

  kafka:
    image: &kafka apache/kafka:4.3.1
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:29093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: PLAINTEXT
      KAFKA_LISTENERS: CONTROLLER://:29093,PLAINTEXT://:19092,HOST://:9092
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:19092,HOST://localhost:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,HOST:PLAINTEXT
      KAFKA_NUM_PARTITIONS: 3
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      <<: *patience
      test: /opt/kafka/bin/kafka-broker-api-versions.sh --bootstrap-server kafka:19092 >/dev/null

  registry:
    image: &registry confluentinc/cp-schema-registry:8.2.0
    ports: ["127.0.0.1:8081:8081"]
    environment:
      SCHEMA_REGISTRY_HOST_NAME: registry
      SCHEMA_REGISTRY_LISTENERS: http://0.0.0.0:8081
      SCHEMA_REGISTRY_KAFKASTORE_BOOTSTRAP_SERVERS: kafka:19092
    healthcheck: { <<: *patience, test: [CMD, bash, -c, "</dev/tcp/localhost/8081"] }
    depends_on: { kafka: *healthy }

  namenode:
    <<: *hadoop
    command: [hdfs, namenode]
    ports: ["127.0.0.1:9870:9870"]

  datanode:
    <<: *hadoop
    command: [hdfs, datanode]
    healthcheck: { <<: *patience, test: "hdfs dfsadmin -report | grep -q 'Live datanodes (1)'" }
    depends_on: [namenode]

  json-samples:
    image: *kafka
    init: true
    entrypoint: [bash, -c]
    command:
      - |
        produce() {
          /opt/kafka/bin/kafka-console-producer.sh --bootstrap-server kafka:19092 --topic "$$1" --property parse.key=true
        }
        bash /samples/samples.sh orders | produce shop.public.orders &
        bash /samples/samples.sh products | produce erp.products &
        wait
    volumes: &samples [./config/compose:/samples:ro]
    depends_on: { kafka: *healthy }

  avro-samples:
    image: *registry
    init: true
    entrypoint: [bash, -c]
    command:
      - >
        bash /samples/samples.sh payments | kafka-avro-console-producer --bootstrap-server kafka:19092 --topic payments
        --property schema.registry.url=http://registry:8081 --property value.schema.file=/samples/payment.avsc
    volumes: *samples
    depends_on: { registry: *healthy }

  prometheus:
    image: prom/prometheus:v3.14.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: [./config/prometheus:/etc/prometheus:ro]

  grafana:
    image: grafana/grafana:13.2.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/lakefeed.json
    volumes:
      - ./dashboards/provisioning:/etc/grafana/provisioning:ro
      - ./dashboards/lakefeed.json:/etc/grafana/dashboards/lakefeed.json:ro
    depends_on: [prometheus]

  postgres:
    profiles: [debezium]
    image: quay.io/debezium/example-postgres:3.6
    ports: ["127.0.0.1:5432:5432"]
    environment: { POSTGRES_USER: postgres, POSTGRES_PASSWORD: postgres }
    healthcheck: { <<: *patience, test: pg_isready --host localhost }

  connect:
    profiles: [debezium]
    image: &connect quay.io/debezium/connect:3.6
    ports: ["127.0.0.1:8083:8083"]
    environment:
      BOOTSTRAP_SERVERS: kafka:19092
      GROUP_ID: connect
      CONFIG_STORAGE_TOPIC: connect-configs
      OFFSET_STORAGE_TOPIC: connect-offsets
      STATUS_STORAGE_TOPIC: connect-statuses
    depends_on: { kafka: *healthy }

  connector:
    profiles: [debezium]
    image: *connect
    entrypoint: [bash, -c]
    command:
      - >
        until curl -fsS -X PUT -H Content-Type:application/json -d @/samples/debezium.json
        http://connect:8083/connectors/shop/config; do sleep 5; done
    volumes: *samples
    depends_on: { postgres: *healthy, connect: { condition: service_started } }

  hive:
    profiles: [hive]
    image: apache/hive:4.2.1
    ports: ["127.0.0.1:10000:10000"]
    environment: { SERVICE_NAME: hiveserver2 }
    depends_on: { datanode: *healthy }
