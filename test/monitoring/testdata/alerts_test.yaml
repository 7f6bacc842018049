# For `promtool test rules`. Each alert is quiet at first and then fires, and only for the series that is in trouble.
rule_files: [../../../deploy/helm/lvmplane/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'lvmplane_leader{pod="0"}', values: 1x4 0x65}
      - {series: 'lvmplane_leader{pod="1"}', values: 0x4 1x4 0x60}
    alert_rule_test:
      - {alertname: LvmplaneNoLeader, eval_time: 11m}
      - alertname: LvmplaneNoLeader
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No replica of the control plane leads, so no volume can be created, grown or deleted."
              runbook_url: docs/runbook.md#lvmplanenoleader
  - interval: 1m
    input_series:
      - {series: 'lvmplane_controlplane_terms_total{pod="0"}', values: 1x30 1+1x10}
      - {series: 'lvmplane_controlplane_terms_total{pod="1"}', values: 0x30 0+1x10}
    alert_rule_test:
      - {alertname: LvmplaneLeaderFlapping, eval_time: 32m}
      - alertname: LvmplaneLeaderFlapping
        eval_time: 36m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The leader has changed more than 5 times in 30 minutes."
              runbook_url: docs/runbook.md#lvmplaneleaderflapping
  - interval: 1m
    input_series:
      - {series: 'lvmplane_controlplane_etcd_size_bytes{pod="0"}', values: 80x70}
      - {series: 'lvmplane_controlplane_etcd_quota_bytes{pod="0"}', values: 100x70}
      - {series: 'lvmplane_controlplane_etcd_size_bytes{pod="1"}', values: 80x70}
      - {series: 'lvmplane_controlplane_etcd_quota_bytes{pod="1"}', values: 0x70}
    alert_rule_test:
      - {alertname: LvmplaneEtcdNearlyFull, eval_time: 9m}
      - alertname: LvmplaneEtcdNearlyFull
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "etcd's database is at 80% of its quota."
              runbook_url: docs/runbook.md#lvmplaneetcdnearlyfull
  - interval: 1m
    input_series:
      - {series: 'lvmplane_cluster_condition{pod="0", type="Available", status="False"}', values: 1x5 stale}
      - {series: 'lvmplane_cluster_condition{pod="1", type="Available", status="False"}', values: _x6 1x20}
    alert_rule_test:
      - {alertname: LvmplaneUnavailable, eval_time: 9m}
      - alertname: LvmplaneUnavailable
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "A device class is ready on no node."
              runbook_url: docs/runbook.md#lvmplaneunavailable
  - interval: 1m
    input_series:
      - {series: 'lvmplane_cluster_condition{type="Degraded", status="True", reason="SpecRejected"}', values: 1x70}
      - {series: 'lvmplane_cluster_condition{type="Available", status="True", reason="AsExpected"}', values: 1x70}
    alert_rule_test:
      - {alertname: LvmplaneDegraded, eval_time: 4m}
      - alertname: LvmplaneDegraded
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, reason: SpecRejected}
            exp_annotations:
              summary: "The cluster is Degraded (SpecRejected)."
              runbook_url: docs/runbook.md#lvmplanedegraded
  - interval: 1m
    input_series:
      - {series: 'lvmplane_cluster_recovering', values: 0x4 1x5}
    alert_rule_test:
      - {alertname: LvmplaneRecovering, eval_time: 4m}
      - alertname: LvmplaneRecovering
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The store was lost or rolled back, and volumes are being adopted from the disks."
              runbook_url: docs/runbook.md#lvmplanerecovering
  - interval: 1m
    input_series:
      - {series: 'lvmplane_node_state{node="a", state="Unreachable"}', values: 1x7 stale}
      - {series: 'lvmplane_node_state{node="a", state="NotReady"}', values: _x8 1x20}
      - {series: 'lvmplane_node_state{node="b", state="Ready"}', values: 1x70}
      - {series: 'lvmplane_node_state{node="removed", state="Unreachable"}', values: 1x10 stale}
    alert_rule_test:
      - {alertname: LvmplaneNodeUnavailable, eval_time: 14m}
      - alertname: LvmplaneNodeUnavailable
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: "Node a has not been Ready for 15 minutes."
              runbook_url: docs/runbook.md#lvmplanenodeunavailable
  - interval: 1m
    input_series:
      - {series: 'lvmplane_registrar_registered{node="a"}', values: 0x70}
      - {series: 'lvmplane_registrar_registered{node="b"}', values: 0x3 1x60}
    alert_rule_test:
      - {alertname: LvmplaneDriverNotRegistered, eval_time: 9m}
      - alertname: LvmplaneDriverNotRegistered
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: "Kubelet on a has not registered the driver, so pods there cannot mount volumes."
              runbook_url: docs/runbook.md#lvmplanedrivernotregistered
  - interval: 1m
    input_series:
      - {series: 'lvmplane_agent_lvm_failures_total{node="a"}', values: 0+2x70}
      - {series: 'lvmplane_agent_lvm_failures_total{node="b"}', values: 0 9x70}
    alert_rule_test:
      - {alertname: LvmplaneLVMFailing, eval_time: 14m}
      - alertname: LvmplaneLVMFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: "lvm commands keep failing on a."
              runbook_url: docs/runbook.md#lvmplanelvmfailing
  - interval: 1m
    input_series:
      - {series: 'lvmplane_vg_state{node="a", device_class="fast", state="Absent"}', values: 1x70}
      - {series: 'lvmplane_vg_state{node="b", device_class="fast", state="Ready"}', values: 1x70}
    alert_rule_test:
      - {alertname: LvmplaneVolumeGroupFailed, eval_time: 4m}
      - alertname: LvmplaneVolumeGroupFailed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, device_class: fast, state: Absent}
            exp_annotations:
              summary: "The volume group of class fast on a is Absent."
              runbook_url: docs/runbook.md#lvmplanevolumegroupfailed
  - interval: 1m
    input_series:
      - {series: 'lvmplane_raid_degraded{node="a", device_class="fast"}', values: 0x4 1x60}
      - {series: 'lvmplane_raid_degraded{node="b", device_class="fast"}', values: 0x70}
    alert_rule_test:
      - {alertname: LvmplaneRaidDegraded, eval_time: 5m}
      - alertname: LvmplaneRaidDegraded
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, node: a, device_class: fast}
            exp_annotations:
              summary: "An array of class fast on a has lost redundancy."
              runbook_url: docs/runbook.md#lvmplaneraiddegraded
  - interval: 1m
    input_series:
      - {series: 'lvmplane_class_reserved_bytes{device_class="fast"}', values: 90x70}
      - {series: 'lvmplane_class_capacity_bytes{device_class="fast"}', values: 100x70}
      - {series: 'lvmplane_class_reserved_bytes{device_class="gone"}', values: 90x70}
      - {series: 'lvmplane_class_capacity_bytes{device_class="gone"}', values: 0x70}
    alert_rule_test:
      - {alertname: LvmplaneClassNearlyFull, eval_time: 14m}
      - alertname: LvmplaneClassNearlyFull
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, device_class: fast}
            exp_annotations:
              summary: "Volumes reserve 90% of class fast."
              runbook_url: docs/runbook.md#lvmplaneclassnearlyfull
  - interval: 1m
    input_series:
      - {series: 'lvmplane_vg_reserved_bytes{node="a", device_class="fast"}', values: 86x70}
      - {series: 'lvmplane_vg_capacity_bytes{node="a", device_class="fast"}', values: 100x70}
      - {series: 'lvmplane_vg_reserved_bytes{node="b", device_class="fast"}', values: 85x70}
      - {series: 'lvmplane_vg_capacity_bytes{node="b", device_class="fast"}', values: 100x70}
    alert_rule_test:
      - {alertname: LvmplaneVolumeGroupNearlyFull, eval_time: 14m}
      - alertname: LvmplaneVolumeGroupNearlyFull
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: info, node: a, device_class: fast}
            exp_annotations:
              summary: "Volumes reserve 86% of class fast on a."
              runbook_url: docs/runbook.md#lvmplanevolumegroupnearlyfull
  - interval: 1m
    input_series:
      - {series: 'lvmplane_pool_time_until_full_seconds{node="a", device_class="fast"}', values: 7200x70}
      - {series: 'lvmplane_pool_growth_established{node="a", device_class="fast"}', values: 1x70}
      - {series: 'lvmplane_pool_time_until_full_seconds{node="burst", device_class="fast"}', values: 7200x70}
      - {series: 'lvmplane_pool_growth_established{node="burst", device_class="fast"}', values: 0x70}
      - {series: 'lvmplane_pool_time_until_full_seconds{node="slow", device_class="fast"}', values: 21600x70}
      - {series: 'lvmplane_pool_growth_established{node="slow", device_class="fast"}', values: 1x70}
    alert_rule_test:
      - {alertname: LvmplanePoolFillingUp, eval_time: 4m}
      - alertname: LvmplanePoolFillingUp
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, device_class: fast}
            exp_annotations:
              summary: "The thin pool of class fast on a keeps growing, and will be full in 2h 0m 0s."
              runbook_url: docs/runbook.md#lvmplanepoolfillingup
  - interval: 1m
    input_series:
      - {series: 'lvmplane_pool_used_bytes{node="a", device_class="fast"}', values: 83x70}
      - {series: 'lvmplane_pool_size_bytes{node="a", device_class="fast"}', values: 100x70}
      - {series: 'lvmplane_pool_used_bytes{node="b", device_class="fast"}', values: 82x70}
      - {series: 'lvmplane_pool_size_bytes{node="b", device_class="fast"}', values: 100x70}
    alert_rule_test:
      - {alertname: LvmplanePoolNearlyFull, eval_time: 4m}
      - alertname: LvmplanePoolNearlyFull
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, device_class: fast}
            exp_annotations:
              summary: "The thin pool of class fast on a is 83% full and is not growing."
              runbook_url: docs/runbook.md#lvmplanepoolnearlyfull
  - interval: 1m
    input_series:
      - {series: 'lvmplane_pool_used_bytes{node="a", device_class="fast"}', values: 90x70}
      - {series: 'lvmplane_pool_size_bytes{node="a", device_class="fast"}', values: 100x70}
      - {series: 'lvmplane_pool_used_bytes{node="b", device_class="fast"}', values: 89x70}
      - {series: 'lvmplane_pool_size_bytes{node="b", device_class="fast"}', values: 100x70}
    alert_rule_test:
      - {alertname: LvmplanePoolFull, eval_time: 0m}
      - alertname: LvmplanePoolFull
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, node: a, device_class: fast}
            exp_annotations:
              summary: "The thin pool of class fast on a is 90% full. Writes fail at 100%."
              runbook_url: docs/runbook.md#lvmplanepoolfull
  - interval: 1m
    input_series:
      - {series: 'lvmplane_pool_metadata_used_bytes{node="a", device_class="fast"}', values: 71x70}
      - {series: 'lvmplane_pool_metadata_size_bytes{node="a", device_class="fast"}', values: 100x70}
      - {series: 'lvmplane_pool_metadata_used_bytes{node="b", device_class="fast"}', values: 70x70}
      - {series: 'lvmplane_pool_metadata_size_bytes{node="b", device_class="fast"}', values: 100x70}
    alert_rule_test:
      - {alertname: LvmplanePoolMetadataNearlyFull, eval_time: 4m}
      - alertname: LvmplanePoolMetadataNearlyFull
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, device_class: fast}
            exp_annotations:
              summary: "The thin pool's metadata of class fast on a is 71% full and is not growing."
              runbook_url: docs/runbook.md#lvmplanepoolmetadatanearlyfull
  - interval: 1m
    input_series:
      - {series: 'lvmplane_pool_metadata_used_bytes{node="a", device_class="fast"}', values: 80x70}
      - {series: 'lvmplane_pool_metadata_size_bytes{node="a", device_class="fast"}', values: 100x70}
      - {series: 'lvmplane_pool_metadata_used_bytes{node="b", device_class="fast"}', values: 79x70}
      - {series: 'lvmplane_pool_metadata_size_bytes{node="b", device_class="fast"}', values: 100x70}
    alert_rule_test:
      - {alertname: LvmplanePoolMetadataFull, eval_time: 0m}
      - alertname: LvmplanePoolMetadataFull
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, node: a, device_class: fast}
            exp_annotations:
              summary: "The thin pool's metadata of class fast on a is 80% full. At 100% the pool needs repair."
              runbook_url: docs/runbook.md#lvmplanepoolmetadatafull
  - interval: 1m
    input_series:
      - {series: 'lvmplane_vg_metadata_free_bytes{node="a", device_class="fast"}', values: 9x70}
      - {series: 'lvmplane_vg_metadata_size_bytes{node="a", device_class="fast"}', values: 100x70}
      - {series: 'lvmplane_vg_metadata_free_bytes{node="b", device_class="fast"}', values: 10x70}
      - {series: 'lvmplane_vg_metadata_size_bytes{node="b", device_class="fast"}', values: 100x70}
    alert_rule_test:
      - {alertname: LvmplaneMetadataAreaNearlyFull, eval_time: 14m}
      - alertname: LvmplaneMetadataAreaNearlyFull
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, device_class: fast}
            exp_annotations:
              summary: "The volume group of class fast on a has little room to record more volumes."
              runbook_url: docs/runbook.md#lvmplanemetadataareanearlyfull
  - interval: 1m
    input_series:
      - {series: 'lvmplane_cluster_troubled_volumes{trouble="Lost"}', values: 3x70}
      - {series: 'lvmplane_cluster_troubled_volumes{trouble="Missing"}', values: 0x70}
      - {series: 'lvmplane_cluster_troubled_volumes{trouble="Unclaimed"}', values: 1x70}
    alert_rule_test:
      - {alertname: LvmplaneVolumesLost, eval_time: 4m}
      - alertname: LvmplaneVolumesLost
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, trouble: Lost}
            exp_annotations:
              summary: "3 volumes or snapshots are Lost."
              runbook_url: docs/runbook.md#lvmplanevolumeslost
  - interval: 1m
    input_series:
      - {series: 'lvmplane_cluster_troubled_volumes{trouble="Unhealthy"}', values: 2x70}
      - {series: 'lvmplane_cluster_troubled_volumes{trouble="Lost"}', values: 3x70}
    alert_rule_test:
      - {alertname: LvmplaneVolumesUnhealthy, eval_time: 4m}
      - alertname: LvmplaneVolumesUnhealthy
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "2 volumes or snapshots are unhealthy."
              runbook_url: docs/runbook.md#lvmplanevolumesunhealthy
  - interval: 1m
    input_series:
      - {series: 'lvmplane_moves_stalled_seconds{kind="MoveVolume"}', values: 0+60x70}
      - {series: 'lvmplane_moves_stalled_seconds{kind="CopyVolume"}', values: 5x70}
    alert_rule_test:
      - {alertname: LvmplaneMoveStuck, eval_time: 30m}
      - alertname: LvmplaneMoveStuck
        eval_time: 33m
        exp_alerts:
          - exp_labels: {severity: warning, kind: MoveVolume}
            exp_annotations:
              summary: "An operation of kind MoveVolume has not advanced for 30 minutes."
              runbook_url: docs/runbook.md#lvmplanemovestuck
  - interval: 1m
    input_series:
      - {series: 'lvmplane_cluster_troubled_volumes{trouble="Unclaimed"}', values: 2x70}
      - {series: 'lvmplane_cluster_troubled_volumes{trouble="Lost"}', values: 3x70}
    alert_rule_test:
      - {alertname: LvmplaneVolumesUnclaimed, eval_time: 59m}
      - alertname: LvmplaneVolumesUnclaimed
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: "2 volumes hold space and have no PersistentVolume."
              runbook_url: docs/runbook.md#lvmplanevolumesunclaimed
  - interval: 1m
    input_series:
      - {series: 'lvmplane_schedule_last_good_timestamp_seconds{schedule="nightly", volume="late"}', values: 60x20}
      - {series: 'lvmplane_schedule_last_good_timestamp_seconds{schedule="nightly", volume="never"}', values: 0x20}
      - {series: 'lvmplane_schedule_last_good_timestamp_seconds{schedule="nightly", volume="fine"}', values: 60x20}
      - {series: 'lvmplane_schedule_overdue{schedule="nightly", volume="late"}', values: 1x20}
      - {series: 'lvmplane_schedule_overdue{schedule="nightly", volume="never"}', values: 1x20}
      - {series: 'lvmplane_schedule_overdue{schedule="nightly", volume="fine"}', values: 0x20}
      - {series: 'lvmplane_backup_store_failed{store="offsite"}', values: 1x20}
      - {series: 'lvmplane_backup_store_failed{store="nearby"}', values: 0x20}
      - {series: 'lvmplane_backup_store_damaged_backups{store="offsite"}', values: 0x20}
      - {series: 'lvmplane_backup_store_damaged_backups{store="nearby"}', values: 2x20}
    alert_rule_test:
      - {alertname: LvmplaneBackupOverdue, eval_time: 14m}
      - alertname: LvmplaneBackupOverdue
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, schedule: nightly, volume: late}
            exp_annotations:
              summary: "Schedule nightly is overdue for volume late. Its last good run: 1970-01-01 00:01:00 +0000 UTC."
              runbook_url: docs/runbook.md#lvmplanebackupoverdue
          - exp_labels: {severity: warning, schedule: nightly, volume: never}
            exp_annotations:
              summary: "Schedule nightly is overdue for volume never. Its last good run: none."
              runbook_url: docs/runbook.md#lvmplanebackupoverdue
      - alertname: LvmplaneBackupStoreFailed
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, store: offsite}
            exp_annotations:
              summary: "Backup store offsite cannot be used."
              runbook_url: docs/runbook.md#lvmplanebackupstorefailed
      - alertname: LvmplaneBackupsDamaged
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, store: nearby}
            exp_annotations:
              summary: "2 backups in store nearby are Damaged or Missing."
              runbook_url: docs/runbook.md#lvmplanebackupsdamaged
