{{- define "lvmplane.controlPlanePod" -}}
{{- $values := .Values.controlPlane -}}
{{- $store := include "lvmplane.store" . -}}
{{- $external := .Values.etcd.external -}}
{{- $replicas := int $values.replicas -}}
{{- $ids := include "lvmplane.nonRoot" (include "lvmplane.openShift" .) -}}
{{- if eq $store "hostPath" -}}
{{- /* Kubelet relabels no host folder. The whole pod has the type, or the sidecars could not use the CSI socket. */ -}}
{{- $ids = print (include "lvmplane.nonRoot" false) "\nseLinuxOptions: {type: spc_t}" -}}
{{- end -}}
{{- $podContext := include "lvmplane.securityContext" (list $ids $values.podSecurityContext) -}}
{{- $annotations := dict "kubectl.kubernetes.io/default-container" "controlplane" -}}
{{- $scheduling := pick $values "priorityClassName" "nodeSelector" "tolerations" -}}
{{- if eq $store "pod" -}}
{{- $_ := set $annotations "cluster-autoscaler.kubernetes.io/safe-to-evict" "true" -}}
{{- /* Kubernetes would leave the pod on a dead node for five minutes. */ -}}
{{- range list "node.kubernetes.io/not-ready" "node.kubernetes.io/unreachable" -}}
{{- $_ := set $scheduling "tolerations" (append ($scheduling.tolerations | default list) (dict "key" . "operator" "Exists" "effect" "NoExecute" "tolerationSeconds" 30)) -}}
{{- end -}}
{{- end -}}
metadata:
  labels: {{ merge (include "lvmplane.selector" "controlplane" | fromYaml) $values.podLabels | toJson }}
  annotations: {{ merge (dict) $values.podAnnotations $annotations | toJson }}
spec:
  serviceAccountName: lvmplane-controlplane
  enableServiceLinks: false
  # A leader that is killed before its last checkpoint costs the next one a recovery, and a busy node can take long.
  terminationGracePeriodSeconds: 90
  {{- include "lvmplane.pullSecrets" . | nindent 2 }}
  {{- include "lvmplane.scheduling" $scheduling | nindent 2 }}
  {{ $podContext }}
  {{- if $values.affinity }}
  affinity: {{ toJson $values.affinity }}
  {{- else if gt $replicas 1 }}
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels: {{ include "lvmplane.selector" "controlplane" | fromYaml | toJson }}
  {{- end }}
  {{- if eq $store "hostPath" }}
  {{- $owner := merge (dict) ($values.securityContext | default dict) (fromYaml $podContext).securityContext }}
  initContainers:
    # Kubelet makes a host folder as root, and fsGroup does not apply to one.
    - name: own-data
      image: {{ include "lvmplane.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      command: [chown, "{{ int $owner.runAsUser }}:{{ int $owner.runAsGroup }}", /data]
      resources: {{ toJson .Values.sidecars.resources }}
      securityContext:
        runAsNonRoot: false
        runAsUser: 0
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL], add: [CHOWN]}
      volumeMounts:
        - {name: data, mountPath: /data}
  {{- end }}
  containers:
    - name: controlplane
      image: {{ include "lvmplane.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      command: [lvmplane-controlplane]
      args:
        - --kubernetes
        - --kube-tls-dir=/run/tls
        {{- with .Values.tls.existingSecret }}
        - --kube-tls-secret={{ . }}
        {{- end }}
        - --listen=:7420
        - --agent-listen=:7421
        - --http-endpoint=:7422
        - --csi-socket=/run/csi/csi.sock
        - --advertise-host=$(POD_IP)
        - --cluster-id={{ .Values.clusterID }}
        - --node-timeout={{ $values.nodeTimeout }}
        - --degraded-after={{ $values.degradedAfter }}
        - --kept-delete-expiry={{ $values.keptDeleteExpiry | default "720h" }}
        - --log-level={{ .Values.logLevel }}
        - --log-format={{ .Values.logFormat }}
        - --data-dir=/data/lvmplane
        {{- if ne $store "external" }}
        - --kube-checkpoints
        {{- end }}
        {{- if eq $store "hostPath" }}
        - --pin-volume=$(POD_NAME)
        {{- end }}
        {{- if eq $store "external" }}
        - --etcd-endpoints={{ join "," $external.endpoints }}
        {{- with $external.prefix }}
        - --etcd-prefix={{ . }}
        {{- end }}
        {{- if $external.tlsSecret }}
        - --etcd-ca-file=/run/etcd/ca.crt
        - --etcd-cert-file=/run/etcd/tls.crt
        - --etcd-key-file=/run/etcd/tls.key
        {{- end }}
        {{- else if gt $replicas 1 }}
        - --etcd-peer-listen=0.0.0.0:2380
        - --etcd-peers={{ range $i := until $replicas }}{{ if $i }},{{ end }}lvmplane-controlplane-{{ $i }}=lvmplane-controlplane-{{ $i }}.lvmplane-peers.{{ $.Release.Namespace }}.svc:2380{{ end }}
        {{- end }}
        {{- range $values.extraArgs }}
        - {{ quote . }}
        {{- end }}
      env:
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
      ports:
        - {name: api, containerPort: 7420}
        - {name: agent, containerPort: 7421}
        - {name: metrics, containerPort: 7422}
      startupProbe:
        httpGet: {path: /healthz, port: metrics}
        periodSeconds: 2
        timeoutSeconds: 5
        failureThreshold: 300
      livenessProbe:
        httpGet: {path: /healthz, port: metrics}
        periodSeconds: 20
        timeoutSeconds: 10
        failureThreshold: 6
      readinessProbe:
        httpGet: {path: /readyz, port: metrics}
        periodSeconds: 5
        timeoutSeconds: 10
      resources: {{ toJson $values.resources }}
      terminationMessagePolicy: FallbackToLogsOnError
      {{- include "lvmplane.securityContext" (list (include "lvmplane.unprivileged" .) $values.securityContext) | nindent 6 }}
      volumeMounts:
        - {name: data, mountPath: /data}
        - {name: csi, mountPath: /run/csi}
        - {name: tls, mountPath: /run/tls}
        {{- if and (eq $store "external") $external.tlsSecret }}
        - {name: etcd-tls, mountPath: /run/etcd, readOnly: true}
        {{- end }}
    {{- $sidecars := dict
          "provisioner" (list "--extra-create-metadata" "--strict-topology" "--immediate-topology=false")
          "resizer" (list "--handle-volume-inuse-error=false") }}
    {{- if .Values.sidecars.snapshotter.enabled }}
    {{- $_ := set $sidecars "snapshotter" (list "--extra-create-metadata" "--feature-gates=CSIVolumeGroupSnapshot=false") }}
    {{- end }}
    {{- range $name, $args := $sidecars }}
    {{- $own := get $.Values.sidecars $name }}
    - name: csi-{{ $name }}
      {{- if $own.image }}
      image: {{ quote $own.image }}
      {{- else }}
      image: {{ include "lvmplane.image" $ | quote }}
      command: [csi-{{ $name }}]
      {{- end }}
      imagePullPolicy: {{ $.Values.image.pullPolicy }}
      args:
        - --csi-address=/run/csi/csi.sock
        - --timeout={{ $.Values.sidecars.timeout }}
        - --retry-interval-max=1m
        - --kube-api-qps={{ int $.Values.sidecars.kubeAPIQPS }}
        - --kube-api-burst={{ int $.Values.sidecars.kubeAPIBurst }}
        {{- if include "lvmplane.sidecarsElect" $ }}
        - --leader-election
        {{- end }}
        {{- range concat $args $own.extraArgs }}
        - {{ quote . }}
        {{- end }}
      resources: {{ toJson $.Values.sidecars.resources }}
      terminationMessagePolicy: FallbackToLogsOnError
      {{- include "lvmplane.securityContext" (list (include "lvmplane.unprivileged" $) $.Values.sidecars.securityContext) | nindent 6 }}
      volumeMounts:
        - {name: csi, mountPath: /run/csi}
    {{- end }}
  volumes:
    - {name: csi, emptyDir: {medium: Memory}}
    - {name: tls, emptyDir: {medium: Memory}}
    {{- if eq $store "existingClaim" }}
    - {name: data, persistentVolumeClaim: {claimName: {{ quote .Values.etcd.existingClaim }}}}
    {{- else if eq $store "pod" }}
    - {name: data, emptyDir: {}}
    {{- else if eq $store "external" }}
    - {name: data, emptyDir: {}}
    {{- with $external.tlsSecret }}
    - {name: etcd-tls, secret: {secretName: {{ quote . }}}}
    {{- end }}
    {{- end }}
{{- end }}
