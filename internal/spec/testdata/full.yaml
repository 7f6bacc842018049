managementState: Managed
toleratedUnavailableNodes: 2
maxUnavailable: 25%
deviceClasses:
  - name: fast
    default: true
    devices:
      - nodeSelector: {matchLabels: {generation: "3"}}
        paths: ["/dev/disk/by-path/pci-0000:3b:00.0-nvme-1"]
        optionalPaths: ["/dev/disk/by-id/nvme-INTEL*"]
      - nodeSelector:
          matchExpressions:
            - {key: generation, operator: Gt, values: ["3"]}
        match: {rotational: false, minSize: 100Gi, maxSize: 8T, model: "PM9*", vendor: SAMSUNG, include: [network]}
        discovery: Static
        overwriteUnknownData: true
    thinPool: {sizePercent: 80, overprovisionRatio: 5, chunkSize: 256Ki, metadataSize: 1Gi, trimInterval: 6h}
    fsType: ext4
    mkfsOptions: ["-m 0", "-O", "^has_journal"]
    layout: {type: raid10, stripes: 3, mirrors: 1, stripeSize: 128Ki}
    spare: 1.5Gi
    erase: false
    deleteLostClaimsAfter: 1h30m
    storageClasses:
      - name: fast
        default: true
        reclaimPolicy: Retain
        volumeBindingMode: Immediate
        mountOptions: [noatime]
        labels: {backup: "yes"}
        parameters: {lvmplane.io/read-iops: "500"}
  - name: old
    devices:
      - volumeGroup: vg1
    thinPool: {existing: thin-pool-1}
