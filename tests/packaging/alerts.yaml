rule_files: [../../charts/durable-pools/files/alerts.yaml]
tests:
  - name: a healthy pool, and a suspended one with a backlog
    interval: 1m
    input_series:
      - {series: 'durable_operator_leader{pod="a"}', values: 1x30}
      - {series: 'durable_operator_leader{pod="b"}', values: 0x30}
      - {series: 'durable_operator_errors_total{kind="api"}', values: 0+1x30}
      - {series: 'durable_broker_condition{broker="b",type="Ready"}', values: 1x30}
      - {series: 'durable_namespace_over_quota{broker="b",engine_namespace="e"}', values: 0x10 1 0x19}
      - {series: 'durable_namespace_unserved_jobs{broker="b",engine_namespace="e"}', values: 0x30}
      - {series: 'durable_pool_condition{pool_namespace="n",pool="p",type="Ready"}', values: 1x30}
      - {series: 'durable_pool_condition{pool_namespace="n",pool="p",type="EngineBehind"}', values: 0x30}
      - {series: 'durable_pool_condition{pool_namespace="n",pool="p",reason="Suspended"}', values: 1x30}
      - {series: 'durable_pool_oldest_wait_seconds{pool_namespace="n",pool="p"}', values: 0+60x30}
      - {series: 'durable_pool_target_wait_seconds{pool_namespace="n",pool="p"}', values: 10x30}
      - {series: 'durable_pool_condition{pool_namespace="n",pool="new",type="Ready",reason="Judging"}', values: 0x30}
      - {series: 'durable_pool_on_time_ratio{pool_namespace="n",pool="p",period="hour"}', values: 0.9x30}
      - {series: 'durable_pool_on_time_ratio{pool_namespace="n",pool="p",period="day"}', values: 0.97x30}
      - {series: 'durable_pool_started_steps{pool_namespace="n",pool="p",period="hour"}', values: 500x30}
      - {series: 'durable_worker_runner_crashes_total{namespace="n",pool="p"}', values: 0x10 2x20}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 20m, exp_samples: []}
  - name: everything wrong
    interval: 1m
    input_series:
      - {series: 'durable_operator_leader{pod="a"}', values: 0x30}
      - {series: 'durable_operator_errors_total{kind="api"}', values: 0+10x30}
      - {series: 'durable_broker_condition{broker="b",type="Ready"}', values: 0x30}
      - {series: 'durable_namespace_over_quota{broker="b",engine_namespace="e"}', values: 1x17 0 1x12}
      - {series: 'durable_namespace_unserved_jobs{broker="b",engine_namespace="e"}', values: 3x30}
      - {series: 'durable_pool_condition{pool_namespace="n",pool="p",type="Ready"}', values: 0x30}
      - {series: 'durable_pool_condition{pool_namespace="n",pool="p",type="EngineBehind"}', values: 1x30}
      - {series: 'durable_pool_condition{pool_namespace="n",pool="p",type="Stalled"}', values: 1x30}
      - {series: 'durable_pool_condition{pool_namespace="n",pool="p",type="StepsFailing"}', values: 1x30}
      - {series: 'durable_pool_condition{pool_namespace="n",pool="p",type="LimitsIgnored"}', values: 1x30}
      - {series: 'durable_pool_condition{pool_namespace="n",pool="p",type="WritesFailing"}', values: 1x30}
      - {series: 'durable_pool_oldest_wait_seconds{pool_namespace="n",pool="p"}', values: 0+60x30}
      - {series: 'durable_pool_target_wait_seconds{pool_namespace="n",pool="p"}', values: 10x30}
      - {series: 'durable_pool_on_time_ratio{pool_namespace="n",pool="p",period="hour"}', values: 0.8x30}
      - {series: 'durable_pool_on_time_ratio{pool_namespace="n",pool="p",period="day"}', values: 0.9x30}
      - {series: 'durable_pool_started_steps{pool_namespace="n",pool="p",period="hour"}', values: 500x30}
      - {series: 'durable_worker_runner_crashes_total{namespace="n",pool="p"}', values: 0+1x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="DurableOperatorHasNoLeader"}', value: 1}
          - {labels: '{alertname="DurableOperatorErrors"}', value: 1}
          - {labels: '{alertname="DurableBrokerNotReady"}', value: 1}
          - {labels: '{alertname="DurableNamespaceOverQuota"}', value: 1}
          - {labels: '{alertname="DurableQueueUnserved"}', value: 1}
          - {labels: '{alertname="DurablePoolNotReady"}', value: 1}
          - {labels: '{alertname="DurablePoolRolledBack"}', value: 1}
          - {labels: '{alertname="DurablePoolStepsFailing"}', value: 1}
          - {labels: '{alertname="DurablePoolLimitsIgnored"}', value: 1}
          - {labels: '{alertname="DurablePoolWritesFailing"}', value: 1}
          - {labels: '{alertname="DurablePoolMissesTargetWait"}', value: 1}
          - {labels: '{alertname="DurablePoolOftenLate"}', value: 1}
          - {labels: '{alertname="DurableEngineBehind"}', value: 1}
          - {labels: '{alertname="DurableRunnersCrashing"}', value: 1}
    alert_rule_test:
      - eval_time: 20m
        alertname: DurablePoolNotReady
        exp_alerts:
          - exp_labels: {severity: critical, pool_namespace: "n", pool: p}
            exp_annotations: {summary: "Run: kubectl durable doctor -n n p"}
