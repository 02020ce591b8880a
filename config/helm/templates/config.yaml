apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  labels: {{ include "leveret.labels" . }}
data:
  enabled_plugins: '[{{ join "," .Values.plugins }}].'
  rabbitmq.conf: |
    log.console = true
    cluster_formation.target_cluster_size_hint = {{ .Values.replicas }}
    {{- range until (int .Values.replicas) }}
    cluster_formation.classic_config.nodes.{{ . }} = rabbit@{{ $.Release.Name }}-{{ . }}.{{ $.Release.Name }}-nodes
    {{- end }}
    {{- .Values.config | nindent 4 }}
