image:
  # Required. No image is published: `make push REGISTRY=...` builds one and prints these two values.
  repository: ""
  # Empty: the chart's appVersion.
  tag: ""
  # A sha256:... digest, which takes the tag's place.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets in the release's namespace.
  pullSecrets: []

# The values above clusterID are the cluster spec, as docs/reference/spec.md describes it.

# Required: no disk is taken by default.
deviceClasses: []
#  - name: fast
#    devices:
#      - match: {rotational: false, minSize: 100Gi}
#    thinPool: {sizePercent: 90, overprovisionRatio: 10}

# Where backups go. The Secret is yours, in this namespace, with accessKeyID, secretAccessKey and passphrase.
backupStores: []
#  - name: offsite
#    s3: {endpoint: "https://s3.example.com", bucket: volumes, prefix: prod/}
#    secret: offsite

# Backups, or without a store local snapshots, by the clock.
schedules: []
#  - name: nightly
#    cron: "0 2 * * *"
#    claims: {matchLabels: {backup: nightly}}
#    store: offsite
#    keep: {daily: 7, weekly: 4}

# Managed, Unmanaged or Removed.
managementState: Managed
# How many nodes may be unavailable before the cluster is Degraded.
toleratedUnavailableNodes: 0
# How many nodes a rollout changes at once: a count or a share.
maxUnavailable: 10%
# Limits on the copying that moves and backups do on each node, such as {perNode: 2, bandwidth: 200Mi}.
transfers: {}

# Written on each volume group. An installation finds only the volumes made under its own id.
clusterID: lvmplane

# debug, info, warn or error.
logLevel: info
# text or json.
logFormat: text

# kubernetes, openshift (also for MicroShift) or gke. Empty: whichever the cluster's APIs show.
platform: ""

# Whether the scheduler looks at each node's free space. cluster-autoscaler adds no node for a claim while it does.
capacityTracking: true

# For a namespace that denies traffic by default.
networkPolicy:
  enabled: false
  # NetworkPolicy peers that may call the API. The CLI's port-forward needs none.
  apiFrom: []
  # Peers that may scrape the metrics. Empty: any.
  metricsFrom: []
  # Egress rules, which must reach DNS, the Kubernetes API server, and any etcd or object store of yours. Empty: anywhere.
  egress: []

uninstall:
  # false: `helm uninstall` refuses while a volume exists, and otherwise removes our volume groups.
  # true: it removes only the software, and a later install finds every volume.
  keepData: false
  # How long the removal of the volume groups may take. Give helm a --timeout as long.
  timeout: 5m

tls:
  # A Secret with tls.crt, tls.key and ca.crt, valid for lvmplane.<namespace>.svc as a server and
  # as a client. Empty: the control plane makes and renews its own.
  # The CA's other certificates give no role, but it must issue that name to nobody else.
  existingSecret: ""

controlPlane:
  # 1 or 3 on embedded etcd; any number on an external one.
  replicas: 1
  # A node with no heartbeat for this long is Unreachable.
  nodeTimeout: 15s
  # How long nodes may be unavailable before the cluster is Degraded.
  degradedAfter: 2m
  # How long the delete of a volume waits for its removed node or volume group to return.
  # A volume that returns later is listed again, and has to be deleted again.
  keptDeleteExpiry: 720h
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  tolerations: []
  # Empty: no two replicas share a node.
  affinity: {}
  podLabels: {}
  podAnnotations: {}
  # In each security context of these values, a field replaces the chart's, and a null removes it.
  # These two also apply to the uninstall hook.
  podSecurityContext: {}
  securityContext: {}
  extraArgs: []

etcd:
  # Where the embedded etcd keeps its data.
  # pod: in its pod, which can run on any node. The next pod starts from a checkpoint in a Secret. For one replica.
  # hostPath: in a folder of the node that it first ran on, where it stays.
  # Empty: pod for a new installation of one replica by Helm itself. An installation that has hostPath keeps it.
  # `helm template`, which Argo CD uses, cannot tell the two apart, and chooses hostPath.
  location: ""
  # That folder. Another one than this also chooses hostPath.
  hostPath: /var/lib/lvmplane
  # Or, for one replica, in this claim. It must not be an lvmplane volume.
  existingClaim: ""
  # Or in claims of this storage class. It must not be an lvmplane class.
  storageClassName: ""
  size: 4Gi
  external:
    # URLs of an etcd to use in place of the embedded one.
    endpoints: []
    # A Secret with ca.crt, tls.crt and tls.key for it.
    tlsSecret: ""
    # The prefix of our keys. Empty: the control plane's default.
    prefix: ""

node:
  # Kubelet's --root-dir, as kubelet spells it: /var/lib/k0s/kubelet on k0s.
  kubeletDir: /var/lib/kubelet
  # The agent's own files, and its backups of LVM metadata.
  stateDir: /var/lib/lvmplane/agent
  # Run the lvm2 that is installed on each node, in place of the image's.
  hostLVM: false
  # Every node has SELinux enabled, so that volumes can have the mount option context=. Always so on OpenShift.
  seLinux: false
  # The agent runs mkfs, fsck and cryptsetup, so a low memory limit can fail a mount.
  resources:
    requests: {cpu: 20m, memory: 64Mi}
  registrarResources:
    requests: {cpu: 5m, memory: 16Mi}
  priorityClassName: system-node-critical
  # Agents run on the nodes that a device class selects. These narrow that further.
  nodeSelector: {}
  affinity: {}
  # An agent must outlast the pods whose volumes it unmounts.
  tolerations:
    - operator: Exists
  podLabels: {}
  podAnnotations: {}
  podSecurityContext: {}
  securityContext: {}
  registrarSecurityContext: {}
  extraArgs: []
  registrarExtraArgs: []

# Kubernetes' CSI sidecars, which run beside the control plane.
sidecars:
  # Their client-side limit on requests to the API server.
  kubeAPIQPS: 200
  kubeAPIBurst: 400
  # How long one CSI call may take before it is tried again.
  timeout: 2m
  resources:
    requests: {cpu: 10m, memory: 32Mi}
  securityContext: {}
  # An empty image means the copy in lvmplane's own image.
  provisioner:
    image: ""
    extraArgs: []
  resizer:
    image: ""
    extraArgs: []
  snapshotter:
    # Snapshots also need the VolumeSnapshot CRDs and the snapshot controller, which this chart
    # does not install. Without them this sidecar waits.
    enabled: true
    image: ""
    extraArgs: []

# See docs/reference/metrics.md. The first two need the Prometheus Operator's CRDs. Give each
# the labels by which your Prometheus or Grafana finds it.
monitoring:
  podMonitor:
    enabled: false
    interval: 30s
    labels: {}
  rules:
    enabled: false
    # Where your copy of the runbook is. Each alert links to its section.
    runbookURL: docs/runbook.md
    labels: {}
  # Agents export the I/O of each volume in use, with its claim as labels: 7 series a volume.
  volumeIO:
    enabled: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
