{{/*
Sets .credentials to the hub's root, admin key and join token. Each is taken from its Secret, and is made only if that
Secret does not exist. All templates share the root context, so they all see the same random values.
*/}}
{{- define "sluice.credentials" -}}
{{- if not (hasKey . "credentials") -}}
  {{- $name := .Release.Name -}}
  {{- $namespace := .Release.Namespace -}}

  {{- $root := dict -}}
  {{- with (lookup "v1" "Secret" $namespace (printf "%s-ca" $name)).data -}}
    {{- $root = dict "Cert" (get . "root.pem" | b64dec) "Key" (get . "root.key" | b64dec) -}}
  {{- else -}}
    {{- $hub := printf "%s-hub" $name -}}
    {{- if or (lookup "v1" "PersistentVolumeClaim" $namespace $hub) (lookup "apps/v1" "Deployment" $namespace $hub) -}}
      {{- fail (printf "the hub exists, but its Secret %s-ca does not. Restore that Secret. To start anew, uninstall the release and delete the hub's claim or database" $name) -}}
    {{- end -}}
    {{- $root = genCAWithKey "Sluice root CA" 7300 (genPrivateKey "ecdsa") -}}
  {{- end -}}
  {{- $fingerprint := regexReplaceAll "-----[A-Z ]+-----|\\s" $root.Cert "" | b64dec | sha256sum -}}

  {{- $adminKey := include "sluice.newSecret" "key" -}}
  {{- with (lookup "v1" "Secret" $namespace (printf "%s-admin" $name)).data -}}
    {{- $adminKey = get . "key" | b64dec -}}
  {{- end -}}

  {{- $joinSecret := include "sluice.newSecret" "join" -}}
  {{- with (lookup "v1" "Secret" $namespace (printf "%s-join" $name)).data -}}
    {{- $joinSecret = get . "token" | b64dec | splitList "." | first -}}
    {{- $pool := get . "pool" | b64dec -}}
    {{- if ne $pool $.Values.hub.pool -}}
      {{- fail (printf "hub.pool cannot change while the join token is for the pool %s. Delete the Secret %s-join to get a new token, and move the nodes with `sluice provider set`" $pool $name) -}}
    {{- end -}}
  {{- end -}}
  {{- $address := printf "%s:7444" (include "sluice.host" .) | b64enc | replace "+" "-" | replace "/" "_" | trimAll "=" -}}

  {{- $_ := set . "credentials" (dict
    "rootCert" $root.Cert
    "rootKey" $root.Key
    "fingerprint" $fingerprint
    "adminKey" $adminKey
    "joinToken" (printf "%s.%s.%s" $joinSecret $fingerprint $address)
  ) -}}
{{- end -}}
{{- end }}

{{/* A new credential of the kind "key" or "join". Helm's randAlphaNum uses crypto/rand. */}}
{{- define "sluice.newSecret" -}}
sluice_{{ . }}_{{ randAlphaNum 26 | lower }}_{{ randAlphaNum 32 | lower }}
{{- end }}

{{/* The id of a credential, which is no secret. */}}
{{- define "sluice.idOf" -}}
{{ index (splitList "_" .) 2 }}
{{- end }}
