# Each check lists every alert that fires, so it also shows that no other does.
# Replica a leads, unless a test says otherwise. A standby serves no ccmkit metric.
rule_files: [../../../deploy/monitoring/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a healthy leader and a standby
    interval: 1m
    input_series:
      - &leader {series: 'ccmkit_cloud_limiter_rate{job="ccmkit",instance="a",lane="read"}', values: 50x120}
      - &standby {series: 'up{job="ccmkit",instance="b"}', values: 1x120}
      - {series: 'ccmkit_route_unroutable_nodes{job="ccmkit",instance="a"}', values: 0x120}
      - {series: 'ccmkit_cloud_calls_total{job="ccmkit",instance="a",result="success"}', values: 0+100x120}
      - {series: 'ccmkit_node_deletions_held{job="ccmkit",instance="a",reason="LookupFailed"}', values: 0x120}
      - {series: 'ccmkit_node_deletions_held{job="ccmkit",instance="a",reason="Foreign"}', values: 3x120}
      - {series: 'ccmkit_node_deletions_held{job="ccmkit",instance="a",reason="Young"}', values: 1x120}
      - {series: 'ccmkit_volume_conflicts{job="ccmkit",instance="a",cause="PodTerminating"}', values: 1x120}
      - {series: 'ccmkit_volume_attachment_oldest_pending_seconds{job="ccmkit",instance="a",operation="attach"}', values: 0+60x120}
    promql_expr_test:
      - {eval_time: 2h, expr: &ever 'count_over_time(ALERTS{alertstate="firing"}[2h])', exp_samples: []}

  - name: only a standby is left
    interval: 1m
    input_series:
      - {series: 'ccmkit_cloud_limiter_rate{job="ccmkit",instance="a",lane="read"}', values: 50x4 stale}
      - *standby
    promql_expr_test:
      - {eval_time: 14m, expr: &firing 'count without (alertstate, severity, job) (ALERTS{alertstate="firing"})', exp_samples: []}
      - {eval_time: 15m, expr: *firing, exp_samples: [{labels: '{alertname="CcmkitNotRunning"}', value: 1}]}

  - name: deletions are held in one of two clusters
    interval: 1m
    input_series:
      - *leader
      - {series: 'ccmkit_node_deletions_held{cluster="eu",job="ccmkit",instance="a",reason="ReadyNodesNotFound"}', values: 4x29 0x10}
      - {series: 'ccmkit_node_deletions_held{cluster="us",job="ccmkit",instance="a",reason="ReadyNodesNotFound"}', values: 4x9 0x30}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing, exp_samples: []}
      - {eval_time: 15m, expr: *firing, exp_samples: [{labels: '{alertname="CcmkitNodeDeletionsHeld",cluster="eu",reason="ReadyNodesNotFound"}', value: 1}]}
      - {eval_time: 32m, expr: *firing, exp_samples: []}

  - name: deletions stay held through a restart, after which the gauge is 0 until the cloud has answered twice
    interval: 1m
    input_series:
      - *leader
      - {series: 'ccmkit_node_deletions_held{job="ccmkit",instance="a",reason="ReadyNodesNotFound"}', values: 4x19 stale 0 4x20}
    promql_expr_test:
      - {eval_time: 22m, expr: *firing, exp_samples: [{labels: '{alertname="CcmkitNodeDeletionsHeld",reason="ReadyNodesNotFound"}', value: 1}]}

  - name: Nodes stay unroutable while the standby takes over
    interval: 1m
    input_series:
      - {series: 'ccmkit_cloud_limiter_rate{job="ccmkit",instance="a",lane="read"}', values: 50x4 stale}
      - {series: 'ccmkit_cloud_limiter_rate{job="ccmkit",instance="b",lane="read"}', values: _x6 50x30}
      - {series: 'ccmkit_route_unroutable_nodes{job="ccmkit",instance="a"}', values: 2x4 stale}
      - {series: 'ccmkit_route_unroutable_nodes{job="ccmkit",instance="b"}', values: _x6 2x13 0x10}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing, exp_samples: []}
      - {eval_time: 10m, expr: *firing, exp_samples: [{labels: '{alertname="CcmkitNodesUnroutable"}', value: 1}]}
      - {eval_time: 20m, expr: *firing, exp_samples: []}

  - name: routes stay held through a restart, until the Nodes register again
    interval: 1m
    input_series:
      - *leader
      - {series: 'ccmkit_route_held_routes{job="ccmkit",instance="a"}', values: 29x2 stale}
      - {series: 'ccmkit_route_held_routes{job="ccmkit",instance="b"}', values: _x4 29x10 0x10}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing, exp_samples: []}
      - {eval_time: 5m, expr: *firing, exp_samples: [{labels: '{alertname="CcmkitRoutesHeld"}', value: 1}]}
      - {eval_time: 15m, expr: *firing, exp_samples: []}

  - name: Nodes that join are unroutable for a moment
    interval: 1m
    input_series:
      - *leader
      - {series: 'ccmkit_route_unroutable_nodes{job="ccmkit",instance="a"}', values: 500 300 100 0 1 1 0 40 0 1 1 1 0 1 0x10}
    promql_expr_test:
      - {eval_time: 30m, expr: *ever, exp_samples: []}

  - name: throttling goes on, through a restart
    interval: 1m
    input_series:
      - *leader
      - {series: 'ccmkit_cloud_calls_total{job="ccmkit",instance="a",provider="aws",operation="CreateRoute",result="throttled"}', values: 7+3x19 1+3x19 58x20}
    promql_expr_test:
      - {eval_time: 30m, expr: *firing, exp_samples: []}
      - {eval_time: 31m, expr: *firing, exp_samples: [{labels: '{alertname="CcmkitCloudThrottling",provider="aws"}', value: 1}]}
      - {eval_time: 45m, expr: *firing, exp_samples: []}

  - name: a scale-up is throttled for a quarter of an hour
    interval: 1m
    input_series:
      - *leader
      - {series: 'ccmkit_cloud_calls_total{job="ccmkit",instance="a",provider="aws",operation="CreateRoute",result="throttled"}', values: 3+3x16 51x60}
    promql_expr_test:
      - {eval_time: 1h, expr: *ever, exp_samples: []}

  - name: the quota counter first appears at 1, and later grows
    interval: 1m
    input_series:
      - *leader
      - {series: 'ccmkit_cloud_calls_total{job="ccmkit",instance="a",provider="aws",operation="CreateRoute",result="quota"}', values: _x10 1x49 2x30}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing, exp_samples: []}
      - {eval_time: 10m, expr: *firing, exp_samples: &quota [{labels: '{alertname="CcmkitCloudQuotaReached",provider="aws",operation="CreateRoute"}', value: 1}]}
      - {eval_time: 24m, expr: *firing, exp_samples: *quota}
      - {eval_time: 26m, expr: *firing, exp_samples: []}
      - {eval_time: 60m, expr: *firing, exp_samples: *quota}
      - {eval_time: 76m, expr: *firing, exp_samples: []}

  - name: the quota counter comes back lower, long after a restart
    interval: 1m
    input_series:
      - *leader
      - {series: 'ccmkit_cloud_calls_total{job="ccmkit",instance="a",provider="aws",operation="CreateRoute",result="quota"}', values: 5x29 stale _x29 1x30}
    promql_expr_test:
      - {eval_time: 59m, expr: *firing, exp_samples: []}
      - {eval_time: 60m, expr: *firing, exp_samples: *quota}
      - {eval_time: 76m, expr: *firing, exp_samples: []}

  - name: one call is denied for a moment, and another at every retry, through a change of leader
    interval: 1m
    input_series:
      - *leader
      - {series: 'ccmkit_cloud_calls_total{job="ccmkit",instance="a",provider="aws",operation="CreateRoute",result="denied"}', values: 1 4 6x10 stale}
      - {series: 'ccmkit_cloud_calls_total{job="ccmkit",instance="a",provider="aws",operation="LookupMetadata",result="denied"}', values: 1 2x4 3x4 4 4 stale}
      - {series: 'ccmkit_cloud_calls_total{job="ccmkit",instance="b",provider="aws",operation="LookupMetadata",result="denied"}', values: _x14 5 7x4 8x30}
    promql_expr_test:
      - {eval_time: 15m, expr: *firing, exp_samples: []}
      - {eval_time: 16m, expr: *firing, exp_samples: [{labels: '{alertname="CcmkitCloudAccessDenied",provider="aws",operation="LookupMetadata"}', value: 1}]}
      - {eval_time: 30m, expr: *firing, exp_samples: []}

  - name: a failed scrape does not make an old quota counter look new
    interval: 1m
    input_series:
      - *leader
      - {series: 'ccmkit_cloud_calls_total{job="ccmkit",instance="a",provider="aws",operation="CreateRoute",result="quota"}', values: 5x29 stale _x9 5x40}
    promql_expr_test:
      - {eval_time: 70m, expr: 'count_over_time(ALERTS[50m])', exp_samples: []}

  - name: a detach is stuck, and then ends
    interval: 1m
    input_series:
      - *leader
      - {series: 'ccmkit_volume_attachment_oldest_pending_seconds{job="ccmkit",instance="a",operation="detach"}', values: 0+60x19 0x10}
    promql_expr_test:
      - {eval_time: 10m, expr: *firing, exp_samples: []}
      - {eval_time: 11m, expr: *firing, exp_samples: [{labels: '{alertname="CcmkitVolumeDetachStuck"}', value: 1}]}
      - {eval_time: 20m, expr: *firing, exp_samples: []}

  - name: another attacher fails to detach, and an unreachable holder comes back
    interval: 1m
    input_series:
      - *leader
      - {series: 'ccmkit_volume_conflicts{job="ccmkit",instance="a",cause="DetachFailing"}', values: 1x19 0x10}
      - {series: 'ccmkit_volume_conflicts{job="ccmkit",instance="a",cause="NodeUnreachable"}', values: 1x5 0x25}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing, exp_samples: []}
      - {eval_time: 10m, expr: *firing, exp_samples: [{labels: '{alertname="CcmkitVolumeHeld",cause="DetachFailing"}', value: 1}]}
      - {eval_time: 20m, expr: *firing, exp_samples: []}

  - name: a load balancer fails until it is mended, while others are always being made
    interval: 1m
    input_series:
      - *leader
      - {series: 'ccmkit_load_balancers{job="ccmkit",instance="a",state="pending"}', values: 2x40}
      - {series: 'ccmkit_load_balancers{job="ccmkit",instance="a",state="failing"}', values: 1x19 0x20}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing, exp_samples: []}
      - {eval_time: 15m, expr: *firing, exp_samples: [{labels: '{alertname="CcmkitLoadBalancersFailing"}', value: 1}]}
      - {eval_time: 20m, expr: *firing, exp_samples: []}

  - name: a machine is stopped
    interval: 1m
    input_series:
      - *leader
      - {series: 'ccmkit_node_stops_total{job="ccmkit",instance="a"}', values: 0x4 1x40}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing, exp_samples: []}
      - {eval_time: 5m, expr: *firing, exp_samples: [{labels: '{alertname="CcmkitMachineStopped"}', value: 1}]}
      - {eval_time: 36m, expr: *firing, exp_samples: []}

  - name: a stop sticks across a restart, beside an exempt Node and a short partition
    interval: 1m
    input_series:
      - *leader
      - {series: 'ccmkit_node_stops_held{job="ccmkit",instance="a",reason="StopStuck"}', values: 1 1 0 0 1x10 0x10}
      - {series: 'ccmkit_node_stops_held{job="ccmkit",instance="a",reason="Exempt"}', values: 1x25}
      - {series: 'ccmkit_node_stops_held{job="ccmkit",instance="a",reason="Partition"}', values: 3 0x25}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing, exp_samples: []}
      - {eval_time: 5m, expr: *firing, exp_samples: [{labels: '{alertname="CcmkitMachineStopsHeld",reason="StopStuck"}', value: 1}]}
      - {eval_time: 20m, expr: *firing, exp_samples: []}
