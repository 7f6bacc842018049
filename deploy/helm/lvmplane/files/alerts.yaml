# Each rule drops the pod's labels, so that an alert outlasts a change of leader.
groups:
  - name: lvmplane.cluster
    rules:
      - alert: LvmplaneNoLeader
        expr: absent(lvmplane_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No replica of the control plane leads, so no volume can be created, grown or deleted."
          runbook_url: docs/runbook.md#lvmplanenoleader
      - alert: LvmplaneLeaderFlapping
        expr: sum by (namespace) (increase(lvmplane_controlplane_terms_total[30m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "The leader has changed more than 5 times in 30 minutes."
          runbook_url: docs/runbook.md#lvmplaneleaderflapping
      - alert: LvmplaneEtcdNearlyFull
        expr: max by (namespace) (lvmplane_controlplane_etcd_size_bytes / (lvmplane_controlplane_etcd_quota_bytes > 0)) > 0.75
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "etcd's database is at {{ $value | humanizePercentage }} of its quota."
          runbook_url: docs/runbook.md#lvmplaneetcdnearlyfull
      - alert: LvmplaneUnavailable
        expr: max by (namespace) (lvmplane_cluster_condition{type="Available", status="False"})
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "A device class is ready on no node."
          runbook_url: docs/runbook.md#lvmplaneunavailable
      - alert: LvmplaneDegraded
        expr: max by (namespace, reason) (lvmplane_cluster_condition{type="Degraded", status="True"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The cluster is Degraded ({{ $labels.reason }})."
          runbook_url: docs/runbook.md#lvmplanedegraded
      - alert: LvmplaneRecovering
        expr: max by (namespace) (lvmplane_cluster_recovering) == 1
        labels: {severity: warning}
        annotations:
          summary: "The store was lost or rolled back, and volumes are being adopted from the disks."
          runbook_url: docs/runbook.md#lvmplanerecovering
  - name: lvmplane.nodes
    rules:
      - alert: LvmplaneNodeUnavailable
        expr: max by (namespace, node) (lvmplane_node_state{state!="Ready"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.node }} has not been Ready for 15 minutes."
          runbook_url: docs/runbook.md#lvmplanenodeunavailable
      - alert: LvmplaneDriverNotRegistered
        expr: max by (namespace, node) (lvmplane_registrar_registered) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Kubelet on {{ $labels.node }} has not registered the driver, so pods there cannot mount volumes."
          runbook_url: docs/runbook.md#lvmplanedrivernotregistered
      - alert: LvmplaneLVMFailing
        expr: sum by (namespace, node) (increase(lvmplane_agent_lvm_failures_total[10m])) > 3
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "lvm commands keep failing on {{ $labels.node }}."
          runbook_url: docs/runbook.md#lvmplanelvmfailing
      - alert: LvmplaneVolumeGroupFailed
        expr: max by (namespace, node, device_class, state) (lvmplane_vg_state{state=~"Failed|Absent"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The volume group of class {{ $labels.device_class }} on {{ $labels.node }} is {{ $labels.state }}."
          runbook_url: docs/runbook.md#lvmplanevolumegroupfailed
      - alert: LvmplaneRaidDegraded
        expr: max by (namespace, node, device_class) (lvmplane_raid_degraded) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "An array of class {{ $labels.device_class }} on {{ $labels.node }} has lost redundancy."
          runbook_url: docs/runbook.md#lvmplaneraiddegraded
  - name: lvmplane.capacity
    rules:
      - alert: LvmplaneClassNearlyFull
        expr: max by (namespace, device_class) (lvmplane_class_reserved_bytes / (lvmplane_class_capacity_bytes > 0)) > 0.85
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Volumes reserve {{ $value | humanizePercentage }} of class {{ $labels.device_class }}."
          runbook_url: docs/runbook.md#lvmplaneclassnearlyfull
      - alert: LvmplaneVolumeGroupNearlyFull
        expr: max by (namespace, node, device_class) (lvmplane_vg_reserved_bytes / (lvmplane_vg_capacity_bytes > 0)) > 0.85
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Volumes reserve {{ $value | humanizePercentage }} of class {{ $labels.device_class }} on {{ $labels.node }}."
          runbook_url: docs/runbook.md#lvmplanevolumegroupnearlyfull
      - alert: LvmplanePoolFillingUp
        expr: min by (namespace, node, device_class) (lvmplane_pool_time_until_full_seconds and lvmplane_pool_growth_established == 1) < 6 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The thin pool of class {{ $labels.device_class }} on {{ $labels.node }} keeps growing, and will be full in {{ $value | humanizeDuration }}."
          runbook_url: docs/runbook.md#lvmplanepoolfillingup
      - alert: LvmplanePoolNearlyFull
        expr: max by (namespace, node, device_class) (lvmplane_pool_used_bytes / lvmplane_pool_size_bytes) > 0.82
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The thin pool of class {{ $labels.device_class }} on {{ $labels.node }} is {{ $value | humanizePercentage }} full and is not growing."
          runbook_url: docs/runbook.md#lvmplanepoolnearlyfull
      - alert: LvmplanePoolFull
        expr: max by (namespace, node, device_class) (lvmplane_pool_used_bytes / lvmplane_pool_size_bytes) >= 0.9
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The thin pool of class {{ $labels.device_class }} on {{ $labels.node }} is {{ $value | humanizePercentage }} full. Writes fail at 100%."
          runbook_url: docs/runbook.md#lvmplanepoolfull
      - alert: LvmplanePoolMetadataNearlyFull
        expr: max by (namespace, node, device_class) (lvmplane_pool_metadata_used_bytes / lvmplane_pool_metadata_size_bytes) > 0.7
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The thin pool's metadata of class {{ $labels.device_class }} on {{ $labels.node }} is {{ $value | humanizePercentage }} full and is not growing."
          runbook_url: docs/runbook.md#lvmplanepoolmetadatanearlyfull
      - alert: LvmplanePoolMetadataFull
        expr: max by (namespace, node, device_class) (lvmplane_pool_metadata_used_bytes / lvmplane_pool_metadata_size_bytes) >= 0.8
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The thin pool's metadata of class {{ $labels.device_class }} on {{ $labels.node }} is {{ $value | humanizePercentage }} full. At 100% the pool needs repair."
          runbook_url: docs/runbook.md#lvmplanepoolmetadatafull
      - alert: LvmplaneMetadataAreaNearlyFull
        expr: min by (namespace, node, device_class) (lvmplane_vg_metadata_free_bytes / lvmplane_vg_metadata_size_bytes) < 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The volume group of class {{ $labels.device_class }} on {{ $labels.node }} has little room to record more volumes."
          runbook_url: docs/runbook.md#lvmplanemetadataareanearlyfull
  - name: lvmplane.volumes
    rules:
      - alert: LvmplaneVolumesLost
        expr: max by (namespace, trouble) (lvmplane_cluster_troubled_volumes{trouble=~"Lost|Missing"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} volumes or snapshots are {{ $labels.trouble }}."
          runbook_url: docs/runbook.md#lvmplanevolumeslost
      - alert: LvmplaneVolumesUnhealthy
        expr: max by (namespace) (lvmplane_cluster_troubled_volumes{trouble="Unhealthy"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} volumes or snapshots are unhealthy."
          runbook_url: docs/runbook.md#lvmplanevolumesunhealthy
      - alert: LvmplaneMoveStuck
        expr: max by (namespace, kind) (lvmplane_moves_stalled_seconds) > 1800
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "An operation of kind {{ $labels.kind }} has not advanced for 30 minutes."
          runbook_url: docs/runbook.md#lvmplanemovestuck
      - alert: LvmplaneVolumesUnclaimed
        expr: max by (namespace) (lvmplane_cluster_troubled_volumes{trouble="Unclaimed"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} volumes hold space and have no PersistentVolume."
          runbook_url: docs/runbook.md#lvmplanevolumesunclaimed
  - name: lvmplane.backups
    rules:
      - alert: LvmplaneBackupOverdue
        expr: max by (namespace, schedule, volume) (lvmplane_schedule_last_good_timestamp_seconds) and max by (namespace, schedule, volume) (lvmplane_schedule_overdue) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Schedule {{ $labels.schedule }} is overdue for volume {{ $labels.volume }}. Its last good run: {{ if $value }}{{ $value | humanizeTimestamp }}{{ else }}none{{ end }}."
          runbook_url: docs/runbook.md#lvmplanebackupoverdue
      - alert: LvmplaneBackupStoreFailed
        expr: max by (namespace, store) (lvmplane_backup_store_failed) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Backup store {{ $labels.store }} cannot be used."
          runbook_url: docs/runbook.md#lvmplanebackupstorefailed
      - alert: LvmplaneBackupsDamaged
        expr: max by (namespace, store) (lvmplane_backup_store_damaged_backups) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} backups in store {{ $labels.store }} are Damaged or Missing."
          runbook_url: docs/runbook.md#lvmplanebackupsdamaged
