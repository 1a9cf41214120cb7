# Example Prometheus rules for `streamreg fit --serve`. Set the durations to suit the feed.
groups:
  - name: streamreg
    rules:
      - alert: StreamregDown
        expr: up{job="streamreg"} == 0
        for: 2m
        annotations:
          summary: The run has stopped, or cannot be reached.
      - alert: StreamregFeedSilent
        expr: increase(streamreg_rows_read_total[15m]) == 0
        annotations:
          summary: No row has come for 15 minutes.
      - alert: StreamregDrift
        expr: increase(streamreg_drift_alerts_total[10m]) > 0
        annotations:
          summary: The loss rose. The page at / names the terms that moved.
      - alert: StreamregNoBetterThanTheMean
        expr: streamreg_rolling_loss > ignoring(baseline) streamreg_baseline_loss{baseline="mean"}
        for: 15m
        annotations:
          summary: The model predicts worse than the running mean of the target.
      - alert: StreamregSkippingRows
        expr: >
          sum without(reason) (rate(streamreg_rows_skipped_total{reason!~"joined to its .*|tombstone"}[10m]))
          > 0.05 * rate(streamreg_rows_read_total[10m])
        for: 10m
        annotations:
          summary: More than 5% of the rows are skipped.
      - alert: StreamregRecordsExpired
        expr: streamreg_rows_skipped_total{reason=~"expired in Kafka.*"} > 0
        annotations:
          summary: Kafka deleted records before they were learned.
      - alert: StreamregFallingBehind
        expr: deriv(streamreg_source_lag[15m]) > 0 and streamreg_source_lag > 100000
        for: 15m
        annotations:
          summary: Rows come faster than they are learned.
