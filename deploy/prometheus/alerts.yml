# Alerts for Sluice. They expect the scrape jobs "sluice-hub" and "sluice-agent".
groups:
  - name: sluice-hub
    rules:
      - alert: SluiceHubDown
        expr: up{job="sluice-hub"} == 0 or absent(up{job="sluice-hub"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The hub cannot be scraped. See `journalctl -u sluice-hub`.
      - alert: SluiceStoreUnreachable
        expr: sluice_hub_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The hub's store does not answer, so requests fail. Check the database, and the hub's log.
      - alert: SluiceSpoolUnreachable
        expr: sluice_hub_spool_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The hub's spool does not answer, so large copies fail. Check the bucket or the disk, and the hub's log.
      - alert: SluiceSpoolFilling
        expr: sluice_hub_spool_room_bytes <= sluice_hub_spool_used_bytes / 4
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The spool has taken four fifths of the space that it may use. See `sluice work ls` and `sluice bundle ls`.
      # Replicas all report the same bytes in flight, and each sends its own share.
      - alert: SluiceTransfersBackedUp
        expr: |
          max by (job) (sluice_hub_in_flight_bytes) > 2^30
            > sum by (job) (increase(sluice_hub_network_bytes_total{direction="sent"}[1h]))
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Open transfers hold more bytes on the hub than it has sent in an hour. See `sluice work ls`.
      - alert: SluiceProvidersOffline
        expr: |
          sum by (instance) (sluice_hub_providers{state="offline"})
            / sum by (instance) (sluice_hub_providers{state=~"online|offline"}) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the providers are offline. See `sluice provider ls`.
      - alert: SluiceProviderCloned
        expr: sluice_hub_providers_clashing > 0
        labels: {severity: critical}
        annotations:
          summary: Two hosts have shown one identity. See `sluice provider ls`, and revoke it unless you made the clone.
      # A certificate of 24 hours is renewed with 7 or more left.
      - alert: SluiceProviderNotRenewing
        expr: sluice_hub_provider_certificate_expiry_timestamp_seconds - time() < 4 * 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: An online provider has not renewed its certificate. See `sluice provider ls`.
      - alert: SluiceCAExpiring
        expr: sluice_hub_ca_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: critical}
        annotations:
          summary: A certificate of the CA expires within 14 days. See `sluice-hub ca --help`.
      - alert: SluiceTLSCertExpiring
        expr: sluice_hub_tls_cert_expiry_timestamp_seconds - time() < 7 * 86400
        labels: {severity: critical}
        annotations:
          summary: The certificate in tls_cert expires within 7 days. Renew the file; the hub needs no restart.
      # Other codes are mostly a caller's or a guest's doing.
      - alert: SluiceWorkFailing
        expr: sum by (instance, code) (increase(sluice_hub_work_failures_total{code=~"internal|outcome_unknown|partial|digest_mismatch"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Work has failed in a way that its caller cannot mend. Look for the code in the audit log.
      - alert: SluiceManyRefusals
        expr: sum by (instance, door) (rate(sluice_hub_refusals_total{code=~"unauthenticated|forbidden"}[10m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The hub keeps refusing credentials. The audit log says from where.
      - alert: SluiceAuditLogFailing
        expr: increase(sluice_hub_audit_errors_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Lines are missing from the audit log. The hub's own log has them, and the cause.
      - alert: SluiceAuditRecordsNotStored
        expr: increase(sluice_hub_audit_unstored_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Some records are in the audit log, but sluice audit cannot find them. The hub's own log has the cause.
      - alert: SluiceHubDiskFilling
        expr: sluice_hub_disk_free_ratio < 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Less than a tenth of the hub's disk is free. Copies that do not fit are refused.

  - name: sluice-agent
    rules:
      - alert: SluiceAgentDown
        expr: up{job="sluice-agent"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent cannot be scraped. Run `sluice-agent status` on the host.
      # When the hub is down, that is one alert and not one for each host.
      - alert: SluiceAgentOffline
        expr: sluice_agent_online == 0 unless on () max(up{job="sluice-hub"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent runs but has no link. Run `sluice-agent doctor` on the host.
      - alert: SluiceAgentRestarting
        expr: changes(process_start_time_seconds{job="sluice-agent"}[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: The agent keeps starting again. See `journalctl -u sluice-agent`.
      - alert: SluiceAgentLinkFlapping
        expr: increase(sluice_agent_links_total[30m]) > 10
        labels: {severity: warning}
        annotations:
          summary: The link keeps dropping. Check the network and any proxy on the way.
      - alert: SluiceAgentQueueFilling
        expr: sluice_agent_open_works / sluice_agent_open_works_limit > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent's queue is nearly full, and new work will be refused as busy.
      - alert: SluiceAgentDiskFilling
        expr: sluice_agent_disk_free_ratio < 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The disk of the agent's queue is nearly full. Run `sluice-agent doctor` on the host.
