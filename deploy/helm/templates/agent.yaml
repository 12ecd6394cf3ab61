{{- if .Values.agent.enabled }}
{{- $agent := .Values.agent }}
{{- $part := list . "agent" }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "sluice.metadata" $part | nindent 2 }}
spec:
  # Only one agent can use a node's queue at a time, so there is no surge.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 10%}
  selector:
    matchLabels:
      {{- include "sluice.selector" $part | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "sluice.selector" $part | nindent 8 }}
      annotations:
        # An agent reads its config as it starts, so a change to it replaces the pods.
        sluice/config: {{ include "sluice.agentConfig" . | sha256sum | quote }}
        {{- with $agent.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "sluice.podSpec" $part | nindent 6 }}
      # The agent reaches a container's files through /proc/PID/root.
      hostPID: true
      containers:
        - name: agent
          {{- include "sluice.image" $part | nindent 10 }}
          args: [run, --config, /etc/sluice/agent.toml, --name, $(NODE_NAME)]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            {{- with $agent.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 9445}
          # `status` succeeds while the agent is linked to its hub. The agent waits for a hub that is down by itself,
          # so the start gets a day.
          startupProbe:
            exec:
              command: [sluice-agent, status]
            periodSeconds: 1
            timeoutSeconds: 10
            failureThreshold: 86400
          readinessProbe:
            exec:
              command: [sluice-agent, status]
            timeoutSeconds: 10
          # The metrics need the scheduler's lock, but neither the hub nor a guest's filesystem.
          livenessProbe:
            httpGet: {port: metrics, path: /metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{ toJson $agent.resources }}
          # docs/operating/helm.md gives the reason for each of these.
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              add:
                - CHOWN
                - DAC_OVERRIDE
                - FOWNER
                - FSETID
                - SYS_PTRACE
                - SETUID
                - SETGID
                {{- if $agent.exec }}
                - KILL
                {{- end }}
            seccompProfile: {type: RuntimeDefault}
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
          # The runtime and the agent pass paths to each other, so the node's directories keep their paths. Without
          # propagation, the agent would miss later mounts, and would keep those of deleted pods alive.
          volumeMounts:
            - {name: config, mountPath: /etc/sluice, readOnly: true}
            - {name: token, mountPath: /etc/sluice-join, readOnly: true}
            - {name: state, mountPath: {{ quote $agent.stateDir }}}
            - {name: runtime, mountPath: {{ dir $agent.socket | quote }}, mountPropagation: HostToContainer, readOnly: true}
            - {name: kubelet, mountPath: {{ quote $agent.kubeletDir }}, mountPropagation: HostToContainer}
            {{- range $i, $path := $agent.hostPaths }}
            - {name: host-{{ $i }}, mountPath: {{ quote $path }}, mountPropagation: HostToContainer}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ .Release.Name }}-agent}
        - name: token
          secret:
            secretName: {{ default (printf "%s-join" .Release.Name) $agent.tokenSecret | quote }}
            items: [{key: token, path: token}]
            defaultMode: 0400
        - name: state
          hostPath: {path: {{ quote $agent.stateDir }}, type: DirectoryOrCreate}
        # A restart of the runtime replaces its socket, so the whole directory is mounted.
        - name: runtime
          hostPath: {path: {{ dir $agent.socket | quote }}, type: Directory}
        - name: kubelet
          hostPath: {path: {{ quote $agent.kubeletDir }}, type: Directory}
        {{- range $i, $path := $agent.hostPaths }}
        - name: host-{{ $i }}
          hostPath: {path: {{ quote $path }}, type: DirectoryOrCreate}
        {{- end }}
{{- end }}
