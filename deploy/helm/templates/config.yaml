{{- include "sluice.check" . }}
{{- range $part := list "hub" "agent" }}
{{- if (get $.Values $part).enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sluice.metadata" (list $ $part) | nindent 2 }}
data:
  {{ $part }}.toml: |
    {{- include (printf "sluice.%sConfig" $part) $ | nindent 4 }}
{{- end }}
{{- end }}
