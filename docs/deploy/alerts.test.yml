rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - series: rondel_loop_current_stall_seconds{instance="a"}
        values: 0 0.2 61
      - series: rondel_loop_slow_callbacks_total{route="/report",kind="handler",site="src/main.rs:42"}
        values: _x2 1x20 2x5
      - series: rondel_loop_busy_seconds_total{instance="a"}
        values: 0+57x20
      - series: rondel_loop_busy_seconds_total{instance="b"}
        values: 0+30x20
      - series: rondel_pool_refused_jobs_total{instance="a",kind="user"}
        values: 0 0 0 9x20
    alert_rule_test:
      - { eval_time: 1m, alertname: LoopStuck, exp_alerts: [] }
      - eval_time: 2m
        alertname: LoopStuck
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: A loop of a is stuck; /stalls on its admin port names the line }
      - eval_time: 3m
        alertname: SlowCallback
        exp_alerts: &slow
          - exp_labels: { severity: warning, route: /report, kind: handler, site: "src/main.rs:42" }
            exp_annotations: { summary: "The handler at src/main.rs:42 blocked the loop for /report" }
      - { eval_time: 20m, alertname: SlowCallback, exp_alerts: [] }
      - { eval_time: 25m, alertname: SlowCallback, exp_alerts: *slow }
      - eval_time: 15m
        alertname: LoopSaturated
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: A loop of a has no time to spare; add loops or instances }
      - eval_time: 4m
        alertname: PoolFull
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, kind: user }
            exp_annotations: { summary: a is refusing user jobs }
      - { eval_time: 15m, alertname: PoolFull, exp_alerts: [] }
