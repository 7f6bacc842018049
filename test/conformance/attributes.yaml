apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
metadata: {name: limited}
driverName: csi.lvmplane.io
parameters: {lvmplane.io/write-iops: "2000"}
