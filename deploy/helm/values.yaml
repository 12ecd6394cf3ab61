# docs/operating/helm.md explains these values, and values.schema.json refuses all others.

image:
  # The images are REGISTRY/sluice-hub:TAG and REGISTRY/sluice-agent:TAG.
  registry: localhost
  # The VERSION that `make images` was given. It is required.
  tag: ""
  pullPolicy: IfNotPresent
  # The names of the Secrets that hold the registry's credentials.
  pullSecrets: []

hub:
  # Without a hub, the agents need agent.tokenSecret.
  enabled: true
  # The pool that all nodes join.
  pool: cluster
  # Whether the chart makes the Secrets RELEASE-ca, RELEASE-admin and RELEASE-join. A tool that renders the chart
  # without access to the cluster would make new ones each time, so it needs false.
  createSecrets: true
  # The URL of the API from outside the cluster, for tickets and client.toml.
  publicURL: ""
  # A Secret of the type kubernetes.io/tls for the API, in place of the hub's own CA. It needs publicURL.
  tlsSecret: ""
  service:
    type: ClusterIP
    annotations: {}
  # If this is false, a single hub keeps the audit log on its volume.
  auditToStdout: true
  # A single hub's volume. An empty storageClass stands for the cluster's default.
  volume:
    size: 20Gi
    storageClass: ""
  # More than one replica needs both postgres and s3.
  replicas: 1
  postgres:
    # The Secret, and the key in it, that hold the database's URL.
    secret: ""
    key: uri
  s3:
    # s3://BUCKET/PREFIX
    url: ""
    endpoint: ""
    region: ""
    # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
    secret: ""
    # In place of that Secret, a ServiceAccount of yours whose role may use the bucket.
    serviceAccount: ""
  # More lines for hub.toml. They are stored in a ConfigMap, so they must hold no secret.
  settings: ""
  # Whether the hub gets ca.crt and token in /var/run/secrets/kubernetes.io/serviceaccount. An [[oidc]] rule whose
  # issuer is the cluster's API server needs them, as its ca_file and token_file.
  serviceAccountToken: false
  env: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""

agent:
  enabled: true
  # A Secret whose key "token" holds a join token of a hub outside this release.
  tokenSecret: ""
  # A pod is a sandbox if it has this label when it starts.
  label: sluice=on
  # Only pods in these namespaces are served. An empty list allows all namespaces.
  namespaces: []
  # The pods' volumes that Sluice may enter, each named by its mountPath.
  mounts: [/inputs, /outputs]
  # Whether Sluice may run commands in the pods, and whether a command may choose its user.
  exec: false
  execAnyUser: false
  # The container runtime's socket and the kubelet's --root-dir, as paths on the nodes.
  socket: /run/containerd/containerd.sock
  kubeletDir: /var/lib/kubelet
  # Each release keeps its identity and its queue in a directory below this one.
  stateDir: /var/lib/sluice
  # Sluice can enter a pod's hostPath volume only if it lies in one of these directories of the node.
  hostPaths: []
  # More lines for agent.toml. They are stored in a ConfigMap, so they must hold no secret.
  settings: ""
  env: []
  resources:
    requests: {cpu: 50m, memory: 64Mi}
  podAnnotations: {}
  nodeSelector: {}
  # Nodes for untrusted pods are often tainted.
  tolerations: [{operator: Exists}]
  priorityClassName: ""
