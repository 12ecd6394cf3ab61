# promtool test rules alerts_test.yml
# Each alert is silent at one time, and at a later one fires for just the series at fault.
rule_files: [alerts.yml]
tests:
  - name: SluiceHubDown
    interval: 1m
    input_series:
      - {series: 'up{job="sluice-hub",instance="hub"}', values: 1x4 0x10}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="SluiceHubDown",alertstate="firing"}', eval_time: 6m}
      - expr: 'ALERTS{alertname="SluiceHubDown",alertstate="firing"}'
        eval_time: 8m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="SluiceHubDown",alertstate="firing",severity="critical",job="sluice-hub",instance="hub"}'}
  - name: SluiceStoreUnreachable
    interval: 1m
    input_series:
      - {series: 'sluice_hub_store_up{job="sluice-hub",instance="good"}', values: 1x4 0 1x5}
      - {series: 'sluice_hub_store_up{job="sluice-hub",instance="bad"}', values: 1x4 0x5}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="SluiceStoreUnreachable",alertstate="firing"}', eval_time: 5m}
      - expr: 'ALERTS{alertname="SluiceStoreUnreachable",alertstate="firing"}'
        eval_time: 7m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="SluiceStoreUnreachable",alertstate="firing",severity="critical",job="sluice-hub",instance="bad"}'}
  - name: SluiceSpoolUnreachable
    interval: 1m
    input_series:
      - {series: 'sluice_hub_spool_up{job="sluice-hub",instance="good"}', values: 1x4 0 1x5}
      - {series: 'sluice_hub_spool_up{job="sluice-hub",instance="bad"}', values: 1x4 0x5}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="SluiceSpoolUnreachable",alertstate="firing"}', eval_time: 5m}
      - expr: 'ALERTS{alertname="SluiceSpoolUnreachable",alertstate="firing"}'
        eval_time: 7m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="SluiceSpoolUnreachable",alertstate="firing",severity="critical",job="sluice-hub",instance="bad"}'}
  - name: SluiceSpoolFilling
    interval: 1m
    input_series:
      - {series: 'sluice_hub_spool_used_bytes{job="sluice-hub",instance="filled"}', values: 70x19 90x20}
      - {series: 'sluice_hub_spool_room_bytes{job="sluice-hub",instance="filled"}', values: 30x19 10x20}
      - {series: 'sluice_hub_spool_used_bytes{job="sluice-hub",instance="at-floor"}', values: 0x40}
      - {series: 'sluice_hub_spool_room_bytes{job="sluice-hub",instance="at-floor"}', values: 100x19 0x20}
      - {series: 'sluice_hub_spool_used_bytes{job="sluice-hub",instance="bucket"}', values: 900x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="SluiceSpoolFilling",alertstate="firing"}', eval_time: 25m}
      - expr: 'ALERTS{alertname="SluiceSpoolFilling",alertstate="firing"}'
        eval_time: 31m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="SluiceSpoolFilling",alertstate="firing",severity="warning",job="sluice-hub",instance="filled"}'}
          - {value: 1, labels: 'ALERTS{alertname="SluiceSpoolFilling",alertstate="firing",severity="warning",job="sluice-hub",instance="at-floor"}'}
  # At first little is in flight. From 60m two replicas together send enough, and from 180m they send nothing.
  - name: SluiceTransfersBackedUp
    interval: 1m
    input_series:
      - {series: 'sluice_hub_in_flight_bytes{job="sluice-hub",instance="a"}', values: 1e6x59 9e9x200}
      - {series: 'sluice_hub_in_flight_bytes{job="sluice-hub",instance="b"}', values: 1e6x59 9e9x200}
      - {series: 'sluice_hub_network_bytes_total{job="sluice-hub",instance="a",door="link",direction="sent"}', values: 0x59 6e9+1e8x120 18e9x80}
      - {series: 'sluice_hub_network_bytes_total{job="sluice-hub",instance="b",door="link",direction="sent"}', values: 0x59 6e9+1e8x120 18e9x80}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="SluiceTransfersBackedUp",alertstate="firing"}', eval_time: 55m}
      - {expr: 'ALERTS{alertname="SluiceTransfersBackedUp",alertstate="firing"}', eval_time: 175m}
      - expr: 'ALERTS{alertname="SluiceTransfersBackedUp",alertstate="firing"}'
        eval_time: 240m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="SluiceTransfersBackedUp",alertstate="firing",severity="warning",job="sluice-hub"}'}
  - name: SluiceProvidersOffline
    interval: 1m
    input_series:
      - {series: 'sluice_hub_providers{job="sluice-hub",instance="hub",state="online"}', values: 95x19 80x20}
      - {series: 'sluice_hub_providers{job="sluice-hub",instance="hub",state="offline"}', values: 5x19 20x20}
      - {series: 'sluice_hub_providers{job="sluice-hub",instance="hub",state="revoked"}', values: 900x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="SluiceProvidersOffline",alertstate="firing"}', eval_time: 30m}
      - expr: 'ALERTS{alertname="SluiceProvidersOffline",alertstate="firing"}'
        eval_time: 36m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="SluiceProvidersOffline",alertstate="firing",severity="warning",instance="hub"}'}
  - name: SluiceProviderCloned
    interval: 1m
    input_series:
      - {series: 'sluice_hub_providers_clashing{job="sluice-hub",instance="hub"}', values: 0x4 1x4}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="SluiceProviderCloned",alertstate="firing"}', eval_time: 4m}
      - expr: 'ALERTS{alertname="SluiceProviderCloned",alertstate="firing"}'
        eval_time: 5m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="SluiceProviderCloned",alertstate="firing",severity="critical",job="sluice-hub",instance="hub"}'}
  - name: SluiceProviderNotRenewing
    interval: 1m
    input_series:
      - {series: 'sluice_hub_provider_certificate_expiry_timestamp_seconds{job="sluice-hub",instance="hub"}', values: 15600x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="SluiceProviderNotRenewing",alertstate="firing"}', eval_time: 25m}
      - expr: 'ALERTS{alertname="SluiceProviderNotRenewing",alertstate="firing"}'
        eval_time: 32m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="SluiceProviderNotRenewing",alertstate="firing",severity="warning",job="sluice-hub",instance="hub"}'}
  - name: SluiceCAExpiring
    interval: 1m
    input_series:
      - {series: 'sluice_hub_ca_expiry_timestamp_seconds{job="sluice-hub",instance="hub",certificate="root"}', values: 99999999x20}
      - {series: 'sluice_hub_ca_expiry_timestamp_seconds{job="sluice-hub",instance="hub",certificate="intermediate"}', values: 1210200x20}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="SluiceCAExpiring",alertstate="firing"}', eval_time: 9m}
      - expr: 'ALERTS{alertname="SluiceCAExpiring",alertstate="firing"}'
        eval_time: 11m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="SluiceCAExpiring",alertstate="firing",severity="critical",job="sluice-hub",instance="hub",certificate="intermediate"}'}
  - name: SluiceTLSCertExpiring
    interval: 1m
    input_series:
      - {series: 'sluice_hub_tls_cert_expiry_timestamp_seconds{job="sluice-hub",instance="hub"}', values: 605400x20}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="SluiceTLSCertExpiring",alertstate="firing"}', eval_time: 9m}
      - expr: 'ALERTS{alertname="SluiceTLSCertExpiring",alertstate="firing"}'
        eval_time: 11m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="SluiceTLSCertExpiring",alertstate="firing",severity="critical",job="sluice-hub",instance="hub"}'}
  - name: SluiceWorkFailing
    interval: 1m
    input_series:
      - {series: 'sluice_hub_work_failures_total{job="sluice-hub",instance="hub",code="not_found"}', values: 0+5x20}
      - {series: 'sluice_hub_work_failures_total{job="sluice-hub",instance="hub",code="partial"}', values: 0x9 1x10}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="SluiceWorkFailing",alertstate="firing"}', eval_time: 9m}
      - expr: 'ALERTS{alertname="SluiceWorkFailing",alertstate="firing"}'
        eval_time: 11m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="SluiceWorkFailing",alertstate="firing",severity="warning",instance="hub",code="partial"}'}
  - name: SluiceManyRefusals
    interval: 1m
    input_series:
      - {series: 'sluice_hub_refusals_total{job="sluice-hub",instance="hub",door="api",code="not_found"}', values: 0+600x50}
      - {series: 'sluice_hub_refusals_total{job="sluice-hub",instance="hub",door="link",code="forbidden"}', values: 0+30x19 600+300x30}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="SluiceManyRefusals",alertstate="firing"}', eval_time: 25m}
      - expr: 'ALERTS{alertname="SluiceManyRefusals",alertstate="firing"}'
        eval_time: 40m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="SluiceManyRefusals",alertstate="firing",severity="warning",instance="hub",door="link"}'}
  - name: SluiceAuditLogFailing
    interval: 1m
    input_series:
      - {series: 'sluice_hub_audit_errors_total{job="sluice-hub",instance="hub"}', values: 0x4 1x4}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="SluiceAuditLogFailing",alertstate="firing"}', eval_time: 4m}
      - expr: 'ALERTS{alertname="SluiceAuditLogFailing",alertstate="firing"}'
        eval_time: 6m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="SluiceAuditLogFailing",alertstate="firing",severity="critical",job="sluice-hub",instance="hub"}'}
  - name: SluiceAuditRecordsNotStored
    interval: 1m
    input_series:
      - {series: 'sluice_hub_audit_unstored_total{job="sluice-hub",instance="hub"}', values: 0x4 1x4}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="SluiceAuditRecordsNotStored",alertstate="firing"}', eval_time: 4m}
      - expr: 'ALERTS{alertname="SluiceAuditRecordsNotStored",alertstate="firing"}'
        eval_time: 6m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="SluiceAuditRecordsNotStored",alertstate="firing",severity="warning",job="sluice-hub",instance="hub"}'}
  - name: SluiceHubDiskFilling
    interval: 1m
    input_series:
      - {series: 'sluice_hub_disk_free_ratio{job="sluice-hub",instance="hub"}', values: 0.2x19 0.08x20}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="SluiceHubDiskFilling",alertstate="firing"}', eval_time: 25m}
      - expr: 'ALERTS{alertname="SluiceHubDiskFilling",alertstate="firing"}'
        eval_time: 31m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="SluiceHubDiskFilling",alertstate="firing",severity="warning",job="sluice-hub",instance="hub"}'}
  - name: SluiceAgentDown
    interval: 1m
    input_series:
      - {series: 'up{job="sluice-agent",instance="good"}', values: 1x20}
      - {series: 'up{job="sluice-agent",instance="bad"}', values: 1x4 0x15}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="SluiceAgentDown",alertstate="firing"}', eval_time: 9m}
      - expr: 'ALERTS{alertname="SluiceAgentDown",alertstate="firing"}'
        eval_time: 11m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="SluiceAgentDown",alertstate="firing",severity="warning",job="sluice-agent",instance="bad"}'}
  - name: SluiceAgentOffline
    interval: 1m
    input_series:
      - {series: 'up{job="sluice-hub",instance="hub"}', values: 0x19 1x20}
      - {series: 'sluice_agent_online{job="sluice-agent",instance="good"}', values: 0x19 1x20}
      - {series: 'sluice_agent_online{job="sluice-agent",instance="bad"}', values: 0x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="SluiceAgentOffline",alertstate="firing"}', eval_time: 19m}
      - expr: 'ALERTS{alertname="SluiceAgentOffline",alertstate="firing"}'
        eval_time: 31m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="SluiceAgentOffline",alertstate="firing",severity="warning",job="sluice-agent",instance="bad"}'}
  - name: SluiceAgentRestarting
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="sluice-agent",instance="good"}', values: 1 2x20}
      - {series: 'process_start_time_seconds{job="sluice-agent",instance="bad"}', values: 1+60x20}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="SluiceAgentRestarting",alertstate="firing"}', eval_time: 3m}
      - expr: 'ALERTS{alertname="SluiceAgentRestarting",alertstate="firing"}'
        eval_time: 5m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="SluiceAgentRestarting",alertstate="firing",severity="warning",job="sluice-agent",instance="bad"}'}
  - name: SluiceAgentLinkFlapping
    interval: 1m
    input_series:
      - {series: 'sluice_agent_links_total{job="sluice-agent",instance="good"}', values: 1 2x30}
      - {series: 'sluice_agent_links_total{job="sluice-agent",instance="bad"}', values: 0+1x30}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="SluiceAgentLinkFlapping",alertstate="firing"}', eval_time: 5m}
      - expr: 'ALERTS{alertname="SluiceAgentLinkFlapping",alertstate="firing"}'
        eval_time: 20m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="SluiceAgentLinkFlapping",alertstate="firing",severity="warning",job="sluice-agent",instance="bad"}'}
  - name: SluiceAgentQueueFilling
    interval: 1m
    input_series:
      - {series: 'sluice_agent_open_works{job="sluice-agent",instance="bad"}', values: 3000x19 4000x20}
      - {series: 'sluice_agent_open_works_limit{job="sluice-agent",instance="bad"}', values: 4096x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="SluiceAgentQueueFilling",alertstate="firing"}', eval_time: 25m}
      - expr: 'ALERTS{alertname="SluiceAgentQueueFilling",alertstate="firing"}'
        eval_time: 31m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="SluiceAgentQueueFilling",alertstate="firing",severity="warning",job="sluice-agent",instance="bad"}'}
  - name: SluiceAgentDiskFilling
    interval: 1m
    input_series:
      - {series: 'sluice_agent_disk_free_ratio{job="sluice-agent",instance="bad"}', values: 0.08x19 0.02x20}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="SluiceAgentDiskFilling",alertstate="firing"}', eval_time: 25m}
      - expr: 'ALERTS{alertname="SluiceAgentDiskFilling",alertstate="firing"}'
        eval_time: 31m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="SluiceAgentDiskFilling",alertstate="firing",severity="warning",job="sluice-agent",instance="bad"}'}
