{{- if .Values.hub.enabled }}
{{- $hub := .Values.hub }}
{{- $part := list . "hub" }}
{{- $isReplica := not (empty $hub.postgres.secret) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "sluice.metadata" $part | nindent 2 }}
spec:
  replicas: {{ $hub.replicas }}
  strategy:
    {{- if $isReplica }}
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- else }}
    # Only one hub can use the volume at a time.
    type: Recreate
    {{- end }}
  selector:
    matchLabels:
      {{- include "sluice.selector" $part | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "sluice.selector" $part | nindent 8 }}
      annotations:
        # A hub reads its config and its credentials as it starts, so a change to these replaces the pods.
        sluice/config: {{ include "sluice.hubConfig" . | sha256sum | quote }}
        {{- if $hub.createSecrets }}
        {{- include "sluice.credentials" . }}
        sluice/admin-key-id: {{ include "sluice.idOf" .credentials.adminKey | quote }}
        sluice/join-token-id: {{ include "sluice.idOf" .credentials.joinToken | quote }}
        {{- end }}
        {{- with $hub.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "sluice.podSpec" $part | nindent 6 }}
      {{- with $hub.s3.serviceAccount }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        # Otherwise each start would visit every blob, and open the hub's private files to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      {{- if $isReplica }}
      # This covers the preStop sleep and the default of the setting drain.
      terminationGracePeriodSeconds: 35
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "sluice.selector" $part | nindent 14 }}
      {{- end }}
      containers:
        - name: hub
          {{- include "sluice.image" $part | nindent 10 }}
          args: [serve, --state-dir, /var/lib/sluice-hub, --bootstrap, /etc/sluice]
          {{- with $hub.env }}
          env: {{ toJson . }}
          {{- end }}
          {{- with $hub.s3.secret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: api, containerPort: 7443}
            - {name: link, containerPort: 7444}
            - {name: metrics, containerPort: 9444}
          # An upgrade of the store's tables has no time limit, so the start gets an hour.
          startupProbe:
            tcpSocket: {port: api}
            periodSeconds: 1
            failureThreshold: 3600
          readinessProbe:
            httpGet: {scheme: HTTPS, port: api, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 6
          # /readyz fails while the database is down, which a restart would not mend.
          livenessProbe:
            httpGet: {scheme: HTTPS, port: api, path: /v1/openapi.json}
            timeoutSeconds: 10
            failureThreshold: 6
          {{- if $isReplica }}
          # The nodes take a moment to stop sending connections to a pod that is being deleted.
          lifecycle:
            preStop:
              sleep: {seconds: 3}
          {{- end }}
          resources: {{ toJson $hub.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: bootstrap, mountPath: /etc/sluice, readOnly: true}
            # The hub makes its own directory in the volume, with a private mode.
            - {name: state, mountPath: /var/lib}
            # SQLite keeps its temporary files here.
            - {name: tmp, mountPath: /tmp}
            {{- if $hub.tlsSecret }}
            - {name: tls, mountPath: /etc/sluice-tls, readOnly: true}
            {{- end }}
      volumes:
        - name: bootstrap
          projected:
            defaultMode: 0440
            sources:
              - configMap: {name: {{ .Release.Name }}-hub}
              - secret: {name: {{ .Release.Name }}-ca}
              - secret:
                  name: {{ .Release.Name }}-admin
                  items: [{key: key, path: admin.key}]
              - secret:
                  name: {{ .Release.Name }}-join
                  items: [{key: token, path: join.token}, {key: pool, path: join.pool}]
              {{- if $isReplica }}
              - secret:
                  name: {{ quote $hub.postgres.secret }}
                  items: [{key: {{ quote $hub.postgres.key }}, path: store.url}]
              {{- end }}
        - name: state
          {{- if $isReplica }}
          # A replica's state is its CA and its config, which hold secrets, so they stay off the node's disk.
          emptyDir: {medium: Memory}
          {{- else }}
          persistentVolumeClaim: {claimName: {{ .Release.Name }}-hub}
          {{- end }}
        - name: tmp
          emptyDir: {}
        {{- with $hub.tlsSecret }}
        - name: tls
          secret: {secretName: {{ quote . }}, defaultMode: 0440}
        {{- end }}
{{- end }}
