{{- /*
Three embedded members lead only once all have started, and Helm stops a lone replica's Deployment before
that. So two pods that ask for what the new replicas will must first run beside it.
*/}}
{{- $values := .Values.controlPlane }}
{{- $store := include "lvmplane.store" . }}
{{- if and (ne $store "external") (gt (int $values.replicas) 1) }}
{{- $before := lookup "apps/v1" "Deployment" .Release.Namespace "lvmplane-controlplane" }}
{{- if and $before (eq (int $before.spec.replicas) 1) }}
{{- $replica := include "lvmplane.controlPlanePod" . | fromYaml }}
# It stays until the next upgrade, because Helm 3 cannot roll back a failed one that would have deleted it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: lvmplane-controlplane
  namespace: {{ .Release.Namespace }}
  labels: {{- include "lvmplane.labels" . | nindent 4 }}
  annotations:
    lvmplane.io/revision: {{ include "lvmplane.revision" . | quote }}
spec:
  replicas: 0
  selector: {{ toJson $before.spec.selector }}
  template: {{ toJson $before.spec.template }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: lvmplane-replica-trial
  namespace: {{ .Release.Namespace }}
  labels: {{- include "lvmplane.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  completions: 2
  parallelism: 2
  backoffLimit: 0
  # Less than Helm's own five minutes.
  activeDeadlineSeconds: 240
  ttlSecondsAfterFinished: 600
  template:
    # With a replica's labels, affinities count these pods as replicas. The gate keeps callers away.
    metadata: {{ toJson $replica.metadata }}
    spec:
      readinessGates: [{conditionType: lvmplane.io/never}]
      restartPolicy: Never
      {{- pick $replica.spec "serviceAccountName" "enableServiceLinks" "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" | toYaml | nindent 6 }}
      {{- include "lvmplane.securityContext" (list (include "lvmplane.nonRoot" (include "lvmplane.openShift" .)) $values.podSecurityContext) | nindent 6 }}
      containers:
        {{- range $i, $container := $replica.spec.containers }}
        - {{- pick $container "name" "imagePullPolicy" "resources" "terminationMessagePolicy" "securityContext" | toYaml | nindent 10 }}
          image: {{ include "lvmplane.image" $ | quote }}
          {{- if $i }}
          command: ["true"]
          {{- else }}
          command: [lvmplane]
          args: [await-pods, {{ print "--namespace=" $.Release.Namespace | quote }}, --count=2, --timeout=2m, "batch.kubernetes.io/controller-uid=$(JOB_UID)"]
          env:
            - {name: JOB_UID, valueFrom: {fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']"}}}
          {{- if eq $store "storageClass" }}
          volumeMounts: [{name: data, mountPath: /data}]
          {{- end }}
          {{- end }}
        {{- end }}
      {{- if eq $store "storageClass" }}
      volumes:
        - name: data
          ephemeral:
            volumeClaimTemplate:
              spec:
                accessModes: [ReadWriteOnce]
                storageClassName: {{ quote .Values.etcd.storageClassName }}
                resources: {requests: {storage: {{ quote .Values.etcd.size }}}}
      {{- end }}
{{- end }}
{{- end }}
