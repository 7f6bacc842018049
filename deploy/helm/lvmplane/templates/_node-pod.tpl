{{/* The control plane makes the node DaemonSet from this pod template. */}}
{{- define "lvmplane.nodePod" -}}
{{- $values := .Values.node -}}
{{- $kubelet := clean $values.kubeletDir -}}
{{- $plugin := print $kubelet "/plugins/csi.lvmplane.io" -}}
{{- $seLinux := or $values.seLinux (include "lvmplane.openShift" .) -}}
metadata:
  labels: {{ merge (include "lvmplane.selector" "node" | fromYaml) $values.podLabels | toJson }}
  annotations: {{ merge (dict "kubectl.kubernetes.io/default-container" "agent") $values.podAnnotations | toJson }}
spec:
  serviceAccountName: lvmplane-node
  automountServiceAccountToken: false
  enableServiceLinks: false
  # The agent exits once its lvm commands have ended. A kill could leave a volume suspended until the next agent starts.
  terminationGracePeriodSeconds: 300
  # lvm waits for the host's udev on a System V semaphore.
  hostIPC: true
  # The agent sees which programs have a disk open, and reads the host's name and udev rules.
  hostPID: true
  {{- include "lvmplane.pullSecrets" . | nindent 2 }}
  {{- include "lvmplane.scheduling" $values | nindent 2 }}
  {{- with $values.podSecurityContext }}
  securityContext: {{ toJson . }}
  {{- end }}
  {{- with $values.affinity }}
  affinity: {{ toJson . }}
  {{- end }}
  containers:
    - name: agent
      image: {{ include "lvmplane.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      command: [lvmplane-nodeagent]
      args:
        - --node-name=$(NODE_NAME)
        - --control-plane={{ include "lvmplane.serverName" . }}:7421
        - --tls-server-name={{ include "lvmplane.serverName" . }}
        - --ca-file=/run/credentials/ca.crt
        - --token-file=/run/credentials/token
        - --csi-socket=/run/csi/csi.sock
        - {{ print "--state-dir=" $values.stateDir | quote }}
        - {{ print "--kubelet-dir=" $kubelet | quote }}
        - --http-endpoint=:7423
        {{- if dig "volumeIO" "enabled" false .Values.monitoring }}
        - --volume-metrics
        {{- end }}
        - --peer-listen=:7425
        - --peer-advertise=$(POD_IP)
        - --registrar-endpoint=127.0.0.1:7424
        {{- if $values.hostLVM }}
        - --host-lvm
        {{- end }}
        - --cluster-id={{ .Values.clusterID }}
        - --log-level={{ .Values.logLevel }}
        - --log-format={{ .Values.logFormat }}
        {{- range $values.extraArgs }}
        - {{ quote . }}
        {{- end }}
      env:
        - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
      ports:
        - {name: metrics, containerPort: 7423}
        - {name: peer, containerPort: 7425}
      livenessProbe:
        httpGet: {path: /healthz, port: metrics}
        periodSeconds: 30
        timeoutSeconds: 10
        failureThreshold: 6
      resources: {{ toJson $values.resources }}
      # The default path would be made in the host's /dev.
      terminationMessagePath: /tmp/termination-log
      terminationMessagePolicy: FallbackToLogsOnError
      {{- include "lvmplane.securityContext" (list "{privileged: true, runAsUser: 0}" $values.securityContext) | nindent 6 }}
      volumeMounts:
        - {name: kubelet, mountPath: {{ quote $kubelet }}, mountPropagation: Bidirectional}
        - {name: plugin, mountPath: /run/csi}
        - {name: credentials, mountPath: /run/credentials, readOnly: true}
        - {name: state, mountPath: {{ quote $values.stateDir }}}
        - {name: dev, mountPath: /dev}
        - {name: cgroup, mountPath: /sys/fs/cgroup}
        - {name: modules, mountPath: /lib/modules, readOnly: true}
        - {name: udev, mountPath: /run/udev}
        - {name: lvm-config, mountPath: /etc/lvm}
        - {name: lvm-run, mountPath: /run/lvm}
        - {name: lvm-lock, mountPath: /run/lock/lvm}
        {{- if $seLinux }}
        - {name: selinux-config, mountPath: /etc/selinux, readOnly: true}
        - {name: selinux-fs, mountPath: /sys/fs/selinux}
        {{- end }}
    - name: registrar
      image: {{ include "lvmplane.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      command: [lvmplane-registrar]
      args:
        - --csi-address=/run/csi/csi.sock
        - {{ print "--kubelet-registration-path=" $plugin "/csi.sock" | quote }}
        - --plugin-registration-path=/run/kubelet/plugins_registry
        - --http-endpoint=:7424
        {{- range $values.registrarExtraArgs }}
        - {{ quote . }}
        {{- end }}
      ports:
        - {name: registrar, containerPort: 7424}
      readinessProbe:
        httpGet: {path: /readyz, port: registrar}
        periodSeconds: 5
        timeoutSeconds: 10
      livenessProbe:
        httpGet: {path: /healthz, port: registrar}
        periodSeconds: 30
        timeoutSeconds: 10
        failureThreshold: 6
      resources: {{ toJson $values.registrarResources }}
      terminationMessagePolicy: FallbackToLogsOnError
      {{- include "lvmplane.securityContext" (list (include "lvmplane.registrarContext" .) $values.registrarSecurityContext) | nindent 6 }}
      volumeMounts:
        - {name: plugin, mountPath: /run/csi}
        # A mount of plugins_registry itself would go stale if that folder were deleted. Without
        # propagation, this one would hold on to the volumes that kubelet unmounts.
        - {name: kubelet, mountPath: /run/kubelet, mountPropagation: HostToContainer}
  volumes:
    - {{ include "lvmplane.credentials" dict | indent 6 | trim }}
    # A wrong kubelet folder is made, so that the agent starts and says what is wrong.
    - {name: kubelet, hostPath: {path: {{ quote $kubelet }}, type: DirectoryOrCreate}}
    - {name: plugin, hostPath: {path: {{ quote $plugin }}, type: DirectoryOrCreate}}
    - {name: state, hostPath: {path: {{ quote $values.stateDir }}, type: DirectoryOrCreate}}
    - {name: dev, hostPath: {path: /dev, type: Directory}}
    - {name: cgroup, hostPath: {path: /sys/fs/cgroup, type: Directory}}
    - {name: modules, hostPath: {path: /lib/modules, type: Directory}}
    - {name: udev, hostPath: {path: /run/udev, type: DirectoryOrCreate}}
    # The image's lvm shares the host's settings and locks, so that each excludes the other.
    - {name: lvm-config, hostPath: {path: /etc/lvm, type: DirectoryOrCreate}}
    - {name: lvm-run, hostPath: {path: /run/lvm, type: DirectoryOrCreate}}
    - {name: lvm-lock, hostPath: {path: /run/lock/lvm, type: DirectoryOrCreate}}
    {{- if $seLinux }}
    # mount drops the option context= unless it sees both.
    - {name: selinux-config, hostPath: {path: /etc/selinux, type: Directory}}
    - {name: selinux-fs, hostPath: {path: /sys/fs/selinux, type: Directory}}
    {{- end }}
{{- end }}

{{- define "lvmplane.registrarContext" -}}
{{ include "lvmplane.unprivileged" . }}
runAsUser: 0 # both socket folders are root's
seccompProfile: {type: RuntimeDefault}
seLinuxOptions: {type: spc_t}
{{- end }}
