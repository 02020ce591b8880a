apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}
  labels: {{ include "leveret.labels" . }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{ include "leveret.labels" . }}
