# Built from config/docker/Dockerfile, and pushed where the cluster can pull it.
image: leveret:0.2.0

# An odd number. Before lowering it, retire the last nodes with `stop_app` and `reset`.
replicas: 3

# A Secret that you have made, with the keys username, password and cookie.
secretName: ''

plugins: [rabbitmq_management, rabbitmq_prometheus]

# More lines of rabbitmq.conf.
config: ''

# The Service's ports. Add mqtt or stomp with its plugin.
ports:
  amqp: 5672
  http: 15672
  metrics: 15692

storage:
  size: 10Gi
  # The cluster's default if empty.
  className: ''

# Publishers are blocked at 60% of the limit on memory.
resources:
  requests: {cpu: 250m, memory: 512Mi}
  limits: {memory: 512Mi}

# How long a pod that is to stop waits until the others can do without it.
quorumWaitSeconds: 600
