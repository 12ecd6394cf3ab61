{{/* hub.toml. A string or a list of strings in JSON is also valid TOML. */}}
{{- define "sluice.hubConfig" -}}
{{- $hub := .Values.hub -}}
host = {{ include "sluice.host" . | toJson }}
metrics_listen = ":9444"
{{- with $hub.publicURL }}
public_url = {{ toJson . }}
{{- end }}
{{- if $hub.tlsSecret }}
tls_cert = "/etc/sluice-tls/tls.crt"
tls_key = "/etc/sluice-tls/tls.key"
{{- end }}
{{- if $hub.auditToStdout }}
audit_log = "/dev/stdout"
{{- end }}
{{- with $hub.s3.url }}
spool = {{ toJson . }}
{{- end }}
{{- with $hub.s3.endpoint }}
s3_endpoint = {{ toJson . }}
{{- end }}
{{- with $hub.s3.region }}
s3_region = {{ toJson . }}
{{- end }}
{{- if $hub.s3.serviceAccount }}
s3_role = true
{{- end }}
{{ $hub.settings }}
{{- end }}

{{/* agent.toml. */}}
{{- define "sluice.agentConfig" -}}
{{- $agent := .Values.agent -}}
state_dir = {{ include "sluice.agentStateDir" . | toJson }}
token_file = "/etc/sluice-join/token"
reenroll = true
metrics_listen = ":9445"
{{ $agent.settings }}
[[source]]
type = "cri"
socket = {{ toJson $agent.socket }}
kubelet_dir = {{ toJson $agent.kubeletDir }}
label = {{ toJson $agent.label }}
{{- with $agent.namespaces }}
namespaces = {{ toJson . }}
{{- end }}
{{- with $agent.mounts }}
mounts = {{ toJson . }}
{{- end }}
exec = {{ $agent.exec }}
exec_any_user = {{ $agent.execAnyUser }}
{{- end }}

{{/*
The agent's directory on a node. It outlives the release, so its name has the hub's fingerprint where the chart knows
that. A release that is installed again with a new CA then does not meet the identities of the old one.
*/}}
{{- define "sluice.agentStateDir" -}}
{{ .Values.agent.stateDir }}/{{ .Release.Namespace }}_{{ .Release.Name }}
{{- if and .Values.hub.enabled .Values.hub.createSecrets -}}
{{- include "sluice.credentials" . -}}
_{{ trunc 12 .credentials.fingerprint }}
{{- end -}}
{{- end }}

{{/* The admin's client.toml. Its wait covers the time that a pod of hub or agent takes to be replaced. */}}
{{- define "sluice.clientConfig" -}}
url = {{ default "https://localhost:7443" .Values.hub.publicURL | toJson }}
key = {{ toJson .credentials.adminKey }}
{{- if not .Values.hub.tlsSecret }}
ca = {{ toJson .credentials.rootCert }}
{{- end }}
wait = "2m"
{{ end }}
