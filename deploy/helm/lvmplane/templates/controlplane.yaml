{{- $store := include "lvmplane.store" . }}
{{- $replicas := int .Values.controlPlane.replicas }}
{{- $movable := has $store (list "external" "pod") }}
{{- if and (eq $store "pod") (include "lvmplane.hasHostVolume" .) (not (lookup "v1" "Secret" .Release.Namespace "lvmplane-checkpoint")) }}
{{- fail "the running control plane has saved no checkpoint, so its records would stay behind: upgrade without etcd.location=pod first, and set it once that has rolled out" }}
{{- end }}
{{- if and (not $movable) (eq $replicas 1) }}
{{- $before := lookup "apps/v1" "StatefulSet" .Release.Namespace "lvmplane-controlplane" }}
{{- if and $before (gt (int $before.spec.replicas) 1) $before.status.readyReplicas (not (lookup "v1" "Secret" .Release.Namespace "lvmplane-checkpoint")) }}
{{- fail "the running control plane has saved no checkpoint, so its records would stay behind: upgrade with three replicas first, and go to one once that has rolled out" }}
{{- end }}
{{- end }}
{{- if and .Release.IsUpgrade (not $movable) (gt $replicas 1) (not .Values.controlPlane.affinity) }}
{{- include "lvmplane.checkRoomForThree" . }}
{{- end }}
apiVersion: apps/v1
kind: {{ $movable | ternary "Deployment" "StatefulSet" }}
metadata:
  name: lvmplane-controlplane
  namespace: {{ .Release.Namespace }}
  labels: {{- include "lvmplane.labels" . | nindent 4 }}
  annotations:
    lvmplane.io/revision: {{ include "lvmplane.revision" . | quote }}
spec:
  replicas: {{ $replicas }}
  selector:
    matchLabels: {{- include "lvmplane.selector" "controlplane" | nindent 6 }}
  {{- if $movable }}
  {{- if gt $replicas 1 }}
  # Replicas avoid one another, so there may be no node for an extra one.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  {{- else }}
  serviceName: lvmplane-peers
  # No member is ready until a quorum has started.
  podManagementPolicy: Parallel
  {{- end }}
  {{- if eq $store "storageClass" }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        storageClassName: {{ quote .Values.etcd.storageClassName }}
        resources: {requests: {storage: {{ quote .Values.etcd.size }}}}
  {{- else if eq $store "hostPath" }}
  # Argo CD leaves these claims to the StatefulSet, and then waits for their volumes to go.
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Retain}
  volumeClaimTemplates:
    # The chart makes these claims. One that is deleted and made again from here is still the release's.
    - metadata:
        name: data
        labels: {app.kubernetes.io/managed-by: Helm}
        annotations:
          meta.helm.sh/release-name: {{ quote .Release.Name }}
          meta.helm.sh/release-namespace: {{ quote .Release.Namespace }}
      spec: {{- include "lvmplane.hostClaim" . | nindent 8 }}
  {{- end }}
  template: {{- include "lvmplane.controlPlanePod" . | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  name: lvmplane
  namespace: {{ .Release.Namespace }}
  labels: {{- include "lvmplane.labels" . | nindent 4 }}
spec:
  selector: {{- include "lvmplane.selector" "controlplane" | nindent 4 }}
  ports:
    - {name: api, port: 7420, targetPort: api}
    - {name: agent, port: 7421, targetPort: agent}
{{- if not $movable }}
---
apiVersion: v1
kind: Service
metadata:
  name: lvmplane-peers
  namespace: {{ .Release.Namespace }}
  labels: {{- include "lvmplane.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "lvmplane.selector" "controlplane" | nindent 4 }}
  ports:
    - {name: etcd-peer, port: 2380}
{{- end }}
{{- if gt $replicas 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: lvmplane-controlplane
  namespace: {{ .Release.Namespace }}
  labels: {{- include "lvmplane.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "lvmplane.selector" "controlplane" | nindent 6 }}
{{- end }}
{{- if and .Values.tls.existingSecret (ne $store "external") (gt $replicas 1) }}
---
# etcd takes for a peer whoever has a certificate for our name, and this authority is not ours alone.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: lvmplane-controlplane
  namespace: {{ .Release.Namespace }}
  labels: {{- include "lvmplane.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "lvmplane.selector" "controlplane" | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 7420}, {port: 7421}, {port: 7422}]
    - ports: [{port: 2380}]
      from:
        - podSelector:
            matchLabels: {{- include "lvmplane.selector" "controlplane" | nindent 14 }}
{{- end }}
