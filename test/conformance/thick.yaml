# What the thick class of test/e2e/testdata/values.yaml can do, in the format of Kubernetes' external storage suite.
StorageClass: {FromExistingClassName: lvmplane-thick}
VolumeAttributesClass: {FromExistingClassName: limited}
DriverInfo:
  Name: csi.lvmplane.io
  # The smallest xfs, and room for its files.
  SupportedSizeRange: {Min: 320Mi}
  SupportedFsType: {"": {}, ext4: {}, xfs: {}}
  SupportedMountOption: {noatime: {}}
  TopologyKeys: [topology.lvmplane.io/node]
  Capabilities:
    block: true
    capacity: true
    controllerExpansion: true
    exec: true
    fsGroup: true
    multiplePVsSameID: true
    multipods: true
    nodeExpansion: true
    persistence: true
    pvcDataSource: true
    readWriteOncePod: true
    singleNodeVolume: true
    snapshotDataSource: false
    topology: true
# For nodes that are emulated.
Timeouts: {PodStart: 10m, PodStartShort: 5m, PodDelete: 10m, ClaimProvision: 10m, ClaimProvisionShort: 3m, DataSourceProvision: 10m, PVDelete: 10m}
