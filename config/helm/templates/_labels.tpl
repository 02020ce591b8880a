{{- define "leveret.labels" -}}
{app.kubernetes.io/name: leveret, app.kubernetes.io/instance: {{ .Release.Name | quote }}}
{{- end }}
