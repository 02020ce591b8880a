# From the top of the source: docker build -f config/docker/Dockerfile -t leveret .
# The user, paths, ports and entry point are those of RabbitMQ's image with the management plugin.
FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /built

FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates gosu \
 && rm -rf /var/lib/apt/lists/*
# Open to all, so that the container can run as any user.
RUN groupadd --system --gid 999 rabbitmq \
 && useradd --system --uid 999 --gid 999 --home-dir /var/lib/rabbitmq rabbitmq \
 && install -d -o rabbitmq -g rabbitmq -m 1777 /etc/rabbitmq /etc/rabbitmq/conf.d /var/lib/rabbitmq /var/log/rabbitmq \
 && echo 'log.console = true' >/etc/rabbitmq/conf.d/10-defaults.conf \
 && echo '[rabbitmq_management,rabbitmq_prometheus].' >/etc/rabbitmq/enabled_plugins \
 && chown -R rabbitmq:rabbitmq /etc/rabbitmq
COPY --from=build /built/bin/ /usr/bin/
COPY config/docker/docker-entrypoint.sh /usr/local/bin/
RUN mkdir -p /opt/rabbitmq/sbin \
 && ln -s /usr/bin/leveret /opt/rabbitmq/sbin/rabbitmq-server \
 && for tool in ctl -diagnostics -plugins -queues -streams -upgrade; do \
      ln -s /usr/bin/leveretctl "/opt/rabbitmq/sbin/rabbitmq$tool"; \
    done

ENV PATH=/opt/rabbitmq/sbin:$PATH \
    HOME=/var/lib/rabbitmq \
    LANG=C.UTF-8
VOLUME /var/lib/rabbitmq
EXPOSE 5671 5672 15671 15672 15691 15692 25672
HEALTHCHECK --interval=10s --start-period=1m CMD ["rabbitmqctl", "--timeout", "5", "await_startup"]
ENTRYPOINT ["docker-entrypoint.sh"]
CMD ["rabbitmq-server"]
