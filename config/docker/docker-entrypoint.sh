#!/bin/sh
# Runs the broker and its tools as the user rabbitmq, and any other command as it is.
set -eu

[ "$(id -u)" = 0 ] || exec "$@"
case $1 in
rabbitmq-server | leveret)
  # A fresh bind mount is root's. What is mounted read-only stays as it is.
  find /var/lib/rabbitmq /var/log/rabbitmq ! -user rabbitmq -exec chown -h rabbitmq {} + || true
  exec gosu rabbitmq "$@"
  ;;
rabbitmq* | leveretctl) exec gosu rabbitmq "$@" ;;
*) exec "$@" ;;
esac
