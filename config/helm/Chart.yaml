apiVersion: v2
name: leveret
description: A cluster of leveret, a message broker that stands in for RabbitMQ
version: 0.2.0
appVersion: 0.2.0
