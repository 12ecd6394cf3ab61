{{/* Refuses values that contradict each other, or that would have no effect. */}}
{{- define "sluice.check" -}}
{{- $hub := .Values.hub -}}
{{- $agent := .Values.agent -}}
{{- $s3 := $hub.s3 -}}
{{- if not .Values.image.tag -}}
  {{- fail "image.tag is required: give the VERSION of `make images`" -}}
{{- end -}}
{{- if not (or $hub.enabled $agent.enabled) -}}
  {{- fail "hub.enabled and agent.enabled are both false, so there is nothing to install" -}}
{{- end -}}
{{- if and $agent.execAnyUser (not $agent.exec) -}}
  {{- fail "agent.execAnyUser needs agent.exec" -}}
{{- end -}}
{{- if and $hub.enabled $agent.tokenSecret -}}
  {{- fail "agent.tokenSecret is for a hub outside this release, so it needs hub.enabled=false" -}}
{{- end -}}
{{- if not $hub.enabled -}}
  {{- if not $agent.tokenSecret -}}
    {{- fail "without a hub, agent.tokenSecret must name a Secret whose key \"token\" holds a join token" -}}
  {{- end -}}
  {{- if ne $hub.pool "cluster" -}}
    {{- fail "hub.pool needs hub.enabled; the pool of another hub's hosts comes from `sluice token create --pool`" -}}
  {{- end -}}
  {{- if or $hub.postgres.secret $hub.publicURL $hub.settings $hub.serviceAccountToken -}}
    {{- fail "hub.postgres, hub.publicURL, hub.settings and hub.serviceAccountToken need hub.enabled" -}}
  {{- end -}}
{{- end -}}
{{- if and (not $hub.createSecrets) (ne $hub.pool "cluster") -}}
  {{- fail "hub.pool needs hub.createSecrets; without that, the pool is the one in your own Secret" -}}
{{- end -}}
{{- if and $hub.tlsSecret (not $hub.publicURL) -}}
  {{- fail "hub.tlsSecret needs hub.publicURL, with a name that the certificate has" -}}
{{- end -}}
{{- if $hub.postgres.secret -}}
  {{- if not $s3.url -}}
    {{- fail "hub.postgres.secret needs hub.s3.url: replicas share a database and a bucket" -}}
  {{- end -}}
  {{- if eq (empty $s3.secret) (empty $s3.serviceAccount) -}}
    {{- fail "the bucket's credentials need either hub.s3.secret or hub.s3.serviceAccount" -}}
  {{- end -}}
  {{- if not $hub.auditToStdout -}}
    {{- fail "hub.auditToStdout=false needs a single hub: replicas have no volume for the audit log" -}}
  {{- end -}}
  {{- if or $hub.volume.storageClass (ne $hub.volume.size "20Gi") -}}
    {{- fail "hub.volume is for a single hub: replicas have no volume" -}}
  {{- end -}}
{{- else if or (gt (int $hub.replicas) 1) $s3.url $s3.endpoint $s3.region $s3.secret $s3.serviceAccount -}}
  {{- fail "hub.replicas and hub.s3 need hub.postgres.secret: replicas share a database and a bucket" -}}
{{- end -}}
{{- if $hub.enabled -}}
  {{- include "sluice.checkStore" . -}}
{{- end -}}
{{- end }}

{{/* Refuses an upgrade that would replace a hub by an empty one. */}}
{{- define "sluice.checkStore" -}}
{{- $name := printf "%s-hub" .Release.Name -}}
{{- $hasVolume := lookup "v1" "PersistentVolumeClaim" .Release.Namespace $name -}}
{{- $hasHub := lookup "apps/v1" "Deployment" .Release.Namespace $name -}}
{{- if and .Values.hub.postgres.secret $hasVolume -}}
  {{- fail (printf "the claim %s holds a single hub, whose keys and work replicas would not have. To start anew, uninstall the release and delete that claim" $name) -}}
{{- end -}}
{{- if and (not .Values.hub.postgres.secret) $hasHub (eq (dig "spec" "strategy" "type" "" $hasHub) "RollingUpdate") -}}
  {{- fail "this release has replicas, whose keys and work a single hub would not have. Keep hub.postgres and hub.s3, or uninstall the release to start anew" -}}
{{- end -}}
{{- end }}
