{{- if and .Values.hub.enabled (gt (int .Values.hub.replicas) 1) }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "sluice.metadata" (list . "hub") | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "sluice.selector" (list . "hub") | nindent 6 }}
{{- end }}
