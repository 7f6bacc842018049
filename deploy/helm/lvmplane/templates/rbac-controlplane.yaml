{{- $store := include "lvmplane.store" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: lvmplane-controlplane
  namespace: {{ .Release.Namespace }}
  labels: {{- include "lvmplane.labels" . | nindent 4 }}
---
# This role owns what the control plane installs, so deleting it removes the software.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lvmplane-controlplane
  labels: {{- include "lvmplane.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, watch, patch, delete]}
  # The pods that have no node say which claims the scheduler holds back.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [storage.k8s.io], resources: [csidrivers], verbs: [list, watch, create]}
  - {apiGroups: [storage.k8s.io], resources: [csidrivers], resourceNames: [csi.lvmplane.io], verbs: [patch, delete]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots, volumesnapshotcontents], verbs: [get, list, delete]}
  {{- if .Values.schedules }}
  # A claim's scheduled backups are shown in its namespace.
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots, volumesnapshotcontents], verbs: [create, patch]}
  {{- end }}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotclasses], verbs: [list, create, patch, delete]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [lvmplane-controlplane], verbs: [get]}
  {{- if eq $store "hostPath" }}
  # An embedded etcd member ties its volume to its node, and the leader replaces one whose node is gone.
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - apiGroups: [""]
    resources: [persistentvolumes]
    resourceNames: [lvmplane-controlplane-0, lvmplane-controlplane-1, lvmplane-controlplane-2]
    verbs: [get, patch, delete]
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lvmplane-controlplane
  namespace: {{ .Release.Namespace }}
  labels: {{- include "lvmplane.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch, create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [lvmplane-ca, lvmplane-status], verbs: [get, patch, delete]}
  {{- with .Values.tls.existingSecret }}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ quote . }}], verbs: [get]}
  {{- else }}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [lvmplane-tls], verbs: [get, update, delete]}
  {{- end }}
  {{- range .Values.backupStores }}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ quote .secret }}], verbs: [get]}
  {{- end }}
  {{- if ne $store "external" }}
  # The lease between stores, and the checkpoint of their records. Changing an object's owner takes the right to delete it.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [lvmplane-controlplane], verbs: [get, update, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [lvmplane-checkpoint{{ range untilStep 1 8 1 }}, lvmplane-checkpoint-a{{ . }}, lvmplane-checkpoint-b{{ . }}{{ end }}]
    verbs: [get, update, delete]
  {{- end }}
  # A pod is created only as a dry run, to learn whether the namespace admits the agent.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, create]}
  {{- if and (ne $store "external") (gt (int .Values.controlPlane.replicas) 1) }}
  # An etcd member that ran alone restarts itself to take in the others, and one that is replaced needs a new claim.
  - {apiGroups: [""], resources: [pods], resourceNames: [lvmplane-controlplane-0, lvmplane-controlplane-1, lvmplane-controlplane-2], verbs: [delete]}
  {{- end }}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch, create]}
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [lvmplane-node], verbs: [patch, delete]}
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [csistoragecapacities], verbs: [list, watch, create, patch, delete]}
{{ include "lvmplane.bind" (list . "ClusterRole" "lvmplane-controlplane" "lvmplane-controlplane") }}
{{ include "lvmplane.bind" (list . "Role" "lvmplane-controlplane" "lvmplane-controlplane") }}
