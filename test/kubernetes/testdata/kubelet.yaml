apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
address: 10.99.0.1
# Only the tests can reach this network namespace.
authentication:
  anonymous: {enabled: true}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
# The node has no cgroup controllers, no packet filter and no DNS.
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
makeIPTablesUtilChains: false
resolvConf: ""
# The tests of the chart answer for its services here.
clusterDNS: [10.99.0.1]
clusterDomain: cluster.local
# It shares the machine's memory and disk, and cannot pull an image again.
failSwapOn: false
evictionHard: {memory.available: "0%", nodefs.available: "0%", imagefs.available: "0%"}
imageGCHighThresholdPercent: 100
featureGates: {KubeletCrashLoopBackOffMax: true}
crashLoopBackOff: {maxContainerRestartPeriod: 1s}
# Measuring volumes could follow the links of a race, as explained in containerd.toml.
volumeStatsAggPeriod: -1s
