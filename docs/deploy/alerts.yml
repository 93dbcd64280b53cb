groups:
  - name: rondel
    rules:
      - alert: LoopStuck
        expr: rondel_loop_current_stall_seconds > 5
        labels: { severity: critical }
        annotations:
          summary: "A loop of {{ $labels.instance }} is stuck; /stalls on its admin port names the line"

      # A series begins at its first slow callback, which `increase` alone would miss.
      - alert: SlowCallback
        expr: >
          increase(rondel_loop_slow_callbacks_total[10m]) > 0
          or (rondel_loop_slow_callbacks_total unless rondel_loop_slow_callbacks_total offset 10m)
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.kind }} at {{ $labels.site }} blocked the loop for {{ $labels.route }}"

      - alert: LoopSaturated
        expr: rate(rondel_loop_busy_seconds_total[5m]) > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A loop of {{ $labels.instance }} has no time to spare; add loops or instances"

      - alert: PoolFull
        expr: increase(rondel_pool_refused_jobs_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is refusing {{ $labels.kind }} jobs"
