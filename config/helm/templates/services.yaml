apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels: {{ include "leveret.labels" . }}
spec:
  selector: {{ include "leveret.labels" . }}
  ports:
    {{- range $name, $port := .Values.ports }}
    - {name: {{ $name }}, port: {{ $port }}}
    {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-nodes
  labels: {{ include "leveret.labels" . }}
spec:
  clusterIP: None
  # New nodes are ready only once they have found each other.
  publishNotReadyAddresses: true
  selector: {{ include "leveret.labels" . }}
  ports:
    - {name: cluster, port: 25672}
