{{- if and .Values.hub.enabled (not .Values.hub.postgres.secret) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "sluice.metadata" (list . "hub") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.hub.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.hub.volume.size }}
{{- end }}
