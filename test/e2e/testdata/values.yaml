# The chart's values on the lab.
deviceClasses:
  - name: thin
    default: true
    devices: [{paths: ["/dev/disk/by-id/virtio-*-a"]}]
    thinPool: {}
  - name: thick
    devices: [{paths: ["/dev/disk/by-id/virtio-*-b"]}]
    fsType: ext4

# These fit the time limits and the CPU shares to nodes that are tens of times slower than real ones.
controlPlane:
  nodeTimeout: 2m
  degradedAfter: 10m
  extraArgs: [--lease=30s, --kube-lease=90s, --grace=90s]
  resources: {requests: {cpu: 250m}}
sidecars:
  resources: {requests: {cpu: 50m}}
node:
  resources: {requests: {cpu: 200m}}
  registrarResources: {requests: {cpu: 50m}}
  registrarExtraArgs: [--timeout=1m, --confirm-timeout=2m]
