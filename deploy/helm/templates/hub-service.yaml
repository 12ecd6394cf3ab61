{{- if .Values.hub.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "sluice.metadata" (list . "hub") | nindent 2 }}
  {{- with .Values.hub.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.hub.service.type }}
  selector:
    {{- include "sluice.selector" (list . "hub") | nindent 4 }}
  ports:
    - {name: api, port: 7443, targetPort: api}
    - {name: link, port: 7444, targetPort: link}
{{- end }}
