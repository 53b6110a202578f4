groups:
  - name: durable-pools
    rules:
      - alert: DurableOperatorHasNoLeader
        expr: absent(durable_operator_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No operator is leading, so no pool scales or wakes.
      - alert: DurableOperatorErrors
        expr: sum by (kind) (increase(durable_operator_errors_total[5m])) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The operator keeps failing ({{ $labels.kind }}). Read its log."
      - alert: DurableBrokerNotReady
        expr: max by (broker) (durable_broker_condition{type="Ready"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Run: kubectl describe durablebroker {{ $labels.broker }}"
      - alert: DurableNamespaceOverQuota
        # A namespace whose pools drain it is held and let go again and again.
        expr: max by (broker, engine_namespace) (max_over_time(durable_namespace_over_quota[2m])) == 1
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "The engine of {{ $labels.engine_namespace }} can add no task. Run: kubectl describe durablebroker {{ $labels.broker }}"
      - alert: DurableQueueUnserved
        expr: max by (broker, engine_namespace) (durable_namespace_unserved_jobs) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Jobs of {{ $labels.engine_namespace }} wait for nobody. Run: kubectl durable status -A"
      - alert: DurablePoolNotReady
        expr: >-
          max by (pool_namespace, pool)
          (durable_pool_condition{type="Ready", reason!~"Proving|Judging|RolledBack"}) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Run: kubectl durable doctor -n {{ $labels.pool_namespace }} {{ $labels.pool }}"
      - alert: DurablePoolRolledBack
        expr: max by (pool_namespace, pool) (durable_pool_condition{type="Stalled"}) == 1
        labels: {severity: warning}
        annotations:
          summary: "Run: kubectl durable rollout status -n {{ $labels.pool_namespace }} {{ $labels.pool }}"
      - alert: DurablePoolStepsFailing
        expr: max by (pool_namespace, pool) (durable_pool_condition{type="StepsFailing"}) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Run: kubectl durable status -n {{ $labels.pool_namespace }} {{ $labels.pool }}"
      - alert: DurablePoolLimitsIgnored
        expr: max by (pool_namespace, pool) (durable_pool_condition{type="LimitsIgnored"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Run: kubectl durable status -n {{ $labels.pool_namespace }} {{ $labels.pool }}"
      - alert: DurablePoolWritesFailing
        expr: max by (pool_namespace, pool) (durable_pool_condition{type="WritesFailing"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Run: kubectl durable status -n {{ $labels.pool_namespace }} {{ $labels.pool }}"
      - alert: DurablePoolMissesTargetWait
        expr: >-
          max by (pool_namespace, pool) (durable_pool_oldest_wait_seconds)
          > 2 * max by (pool_namespace, pool) (durable_pool_target_wait_seconds)
          unless on (pool_namespace, pool) durable_pool_condition{reason="Suspended"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Run: kubectl durable status -n {{ $labels.pool_namespace }} {{ $labels.pool }}"
      - alert: DurablePoolOftenLate
        expr: >-
          max by (pool_namespace, pool) (durable_pool_on_time_ratio{period="hour"}) < 0.95
          and max by (pool_namespace, pool) (durable_pool_on_time_ratio{period="day"}) < 0.95
          and max by (pool_namespace, pool) (durable_pool_started_steps{period="hour"}) >= 20
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Run: kubectl durable status -n {{ $labels.pool_namespace }} {{ $labels.pool }}"
          description: "{{ $value | humanizePercentage }} of the last hour's steps were on time."
      - alert: DurableEngineBehind
        expr: max by (pool_namespace, pool) (durable_pool_condition{type="EngineBehind"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Results of {{ $labels.pool }} are piling up. The engine is the bottleneck."
      - alert: DurableRunnersCrashing
        expr: sum by (namespace, pool) (increase(durable_worker_runner_crashes_total[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "Steps of {{ $labels.pool }} keep killing their process. See its Events."
