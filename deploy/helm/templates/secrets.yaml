{{- if and .Values.hub.enabled .Values.hub.createSecrets }}
{{- include "sluice.credentials" . }}
{{- $secrets := dict
  "ca" (dict "root.pem" .credentials.rootCert "root.key" .credentials.rootKey)
  "admin" (dict "key" .credentials.adminKey "client.toml" (include "sluice.clientConfig" .))
  "join" (dict "token" .credentials.joinToken "pool" .Values.hub.pool)
}}
{{- range $name, $files := $secrets }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $.Release.Name }}-{{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "sluice.selector" (list $ "hub") | nindent 4 }}
  annotations:
    # The hub's volume or database outlives the release, and is of no use without these.
    helm.sh/resource-policy: keep
data:
  {{- range $file, $text := $files }}
  {{ $file }}: {{ b64enc $text | quote }}
  {{- end }}
{{- end }}
{{- end }}
