# Three nodes that form a cluster by themselves. docs/install.md has the commands.
name: leveret

x-node: &node
  build:
    context: ../..
    dockerfile: config/docker/Dockerfile
  restart: unless-stopped
  stop_grace_period: 1m
  environment:
    RABBITMQ_ERLANG_COOKIE: ${LEVERET_COOKIE:?set it to a long random secret}
    RABBITMQ_DEFAULT_USER: admin
    RABBITMQ_DEFAULT_PASS: ${LEVERET_PASSWORD:?set it to the password for the user admin}
    LEVERET_CLUSTER_PEERS: mq1,mq2,mq3

services:
  mq1:
    <<: *node
    hostname: mq1
    ports: ['127.0.0.1:5681:5672', '127.0.0.1:15681:15672']
    volumes: ['mq1:/var/lib/rabbitmq']
  mq2:
    <<: *node
    hostname: mq2
    ports: ['127.0.0.1:5682:5672', '127.0.0.1:15682:15672']
    volumes: ['mq2:/var/lib/rabbitmq']
  mq3:
    <<: *node
    hostname: mq3
    ports: ['127.0.0.1:5683:5672', '127.0.0.1:15683:15672']
    volumes: ['mq3:/var/lib/rabbitmq']

volumes:
  mq1:
  mq2:
  mq3:
