{{- $secret := required "secretName must name a Secret with username, password and cookie" .Values.secretName -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}
  labels: {{ include "leveret.labels" . }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ .Release.Name }}-nodes
  # A new cluster needs all of its nodes at once. An update still takes one at a time.
  podManagementPolicy: Parallel
  updateStrategy: {type: RollingUpdate}
  selector:
    matchLabels: {{ include "leveret.labels" . }}
  template:
    metadata:
      labels: {{ include "leveret.labels" . }}
      annotations:
        checksum/config: {{ include (print .Template.BasePath "/config.yaml") . | sha256sum }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.quorumWaitSeconds 180 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{ include "leveret.labels" . }}
      containers:
        - name: leveret
          image: {{ .Values.image | quote }}
          env:
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: RABBITMQ_NODENAME
              value: rabbit@$(POD).{{ .Release.Name }}-nodes
            - name: RABBITMQ_DEFAULT_USER
              valueFrom: {secretKeyRef: {name: {{ $secret | quote }}, key: username}}
            - name: RABBITMQ_DEFAULT_PASS
              valueFrom: {secretKeyRef: {name: {{ $secret | quote }}, key: password}}
            - name: RABBITMQ_ERLANG_COOKIE
              valueFrom: {secretKeyRef: {name: {{ $secret | quote }}, key: cookie}}
          ports:
            - {name: cluster, containerPort: 25672}
            {{- range $name, $port := .Values.ports }}
            - {name: {{ $name }}, containerPort: {{ $port }}}
            {{- end }}
          # Neither of these two depends on other nodes, so a lost majority restarts nothing.
          startupProbe:
            exec: {command: [rabbitmq-diagnostics, -q, ping]}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 120
          livenessProbe:
            exec: {command: [rabbitmq-diagnostics, -q, ping]}
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 6
          # The port opens once the node is in its cluster and serves.
          readinessProbe:
            tcpSocket: {port: amqp}
            periodSeconds: 5
          lifecycle:
            preStop:
              exec:
                # The first waits until the pod that was updated before has caught up. The second hands over the queues.
                command:
                  - sh
                  - -c
                  - rabbitmq-upgrade await_online_quorum_plus_one -t {{ int .Values.quorumWaitSeconds }}; rabbitmq-upgrade drain
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/rabbitmq}
            - {name: config, mountPath: /etc/rabbitmq}
      volumes:
        - name: config
          configMap: {name: {{ .Release.Name }}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.storage.size }}}
