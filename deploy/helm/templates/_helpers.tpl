{{/* The labels that select the pods of a part. The argument is a list of the root context and "hub" or "agent". */}}
{{- define "sluice.selector" -}}
app.kubernetes.io/name: sluice-{{ index . 1 }}
app.kubernetes.io/instance: {{ (index . 0).Release.Name | quote }}
{{- end }}

{{/* The metadata of a part's objects. The argument is as for sluice.selector. */}}
{{- define "sluice.metadata" -}}
{{- $root := index . 0 -}}
name: {{ $root.Release.Name }}-{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "sluice.selector" . | nindent 2 }}
{{- end }}

{{/* A container's image. The argument is as for sluice.selector. */}}
{{- define "sluice.image" -}}
{{- $image := (index . 0).Values.image -}}
image: {{ printf "%s/sluice-%s:%s" $image.registry (index . 1) (replace "+" "_" $image.tag) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{/* The fields of a pod's spec that hub and agent have in common. The argument is as for sluice.selector. */}}
{{- define "sluice.podSpec" -}}
{{- $root := index . 0 -}}
{{- $part := get $root.Values (index . 1) -}}
automountServiceAccountToken: {{ default false $part.serviceAccountToken }}
enableServiceLinks: false
nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") $part.nodeSelector | toJson }}
{{- with $part.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- with $part.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* The name by which pods reach the hub. */}}
{{- define "sluice.host" -}}
{{ .Release.Name }}-hub.{{ .Release.Namespace }}.svc
{{- end }}
