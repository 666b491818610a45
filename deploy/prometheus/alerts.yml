# `critical`: there is no usable estimate now. `warning`: look at it today.
# No rule compares a reading's time with the wall clock, so all of them hold in a replay too.
groups:
  - name: softsensor-service
    rules:
      - alert: SoftSensorDown
        expr: up{job="softsensor"} == 0 or softsensor_up == 0 or absent(up{job="softsensor"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ or $labels.sensor $labels.instance "Every scorer" }} is down or hung'
          runbook_url: docs/reference/alerts.md#softsensordown

      - alert: SoftSensorBrokerDown
        expr: softsensor_broker_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.sensor }} cannot read from Kafka or write to it"
          runbook_url: docs/reference/alerts.md#softsensorbrokerdown

      - alert: SoftSensorStreamSilent
        expr: softsensor_stream_silent == 1 unless softsensor_plant_running == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.sensor }} gets no readings"
          runbook_url: docs/reference/alerts.md#softsensorstreamsilent

      # Still said, because without readings the sensor cannot see the plant start again.
      - alert: SoftSensorSilentInStop
        expr: softsensor_stream_silent == 1 and softsensor_plant_running == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.sensor }} gets no readings; the last ones showed the plant down"
          runbook_url: docs/reference/alerts.md#softsensorsilentinstop

      # The lag's floor, so that bursts that are worked off don't count.
      - alert: SoftSensorLagGrowing
        expr: >
          min_over_time(softsensor_consumer_lag[5m])
          > clamp_min(min_over_time(softsensor_consumer_lag[5m] offset 5m), 100)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.sensor }} is falling further behind its topics"
          runbook_url: docs/reference/alerts.md#softsensorlaggrowing

      - alert: SoftSensorMessagesRejected
        expr: increase(softsensor_rejected_messages_total[15m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.sensor }} keeps rejecting messages: {{ $labels.reason }}"
          runbook_url: docs/reference/alerts.md#softsensormessagesrejected

      # Not increase(): a gap is usually found at start-up, before the first scrape.
      - alert: SoftSensorMessagesLost
        expr: >
          softsensor_lost_messages_total > 0
          unless softsensor_lost_messages_total == softsensor_lost_messages_total offset 1h
        labels: {severity: warning}
        annotations:
          summary: "Kafka deleted messages before {{ $labels.sensor }} had read them"
          runbook_url: docs/reference/alerts.md#softsensormessageslost

      - alert: SoftSensorRayDown
        expr: softsensor_ray_up == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.sensor }} cannot reach Ray, so it cannot retrain"
          runbook_url: docs/reference/alerts.md#softsensorraydown

  - name: softsensor-model
    rules:
      # Every alert below needs this: readings arrive, and they show the plant up.
      - record: softsensor:operating
        expr: softsensor_plant_running == 1 and softsensor_stream_silent == 0

      # Error figures on fewer lab results are mostly chance.
      - record: softsensor:judged
        expr: softsensor:operating and softsensor_lab_results_compared >= 10

      - alert: SoftSensorBadQuality
        expr: softsensor_quality == 2 and softsensor_model_version and softsensor:operating
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.sensor }} gives no estimate, though the plant is running"
          runbook_url: docs/reference/alerts.md#softsensorbadquality

      - alert: SoftSensorUncertain
        expr: softsensor_quality == 1 and softsensor:operating
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.sensor }} has been uncertain for two hours"
          runbook_url: docs/reference/alerts.md#softsensoruncertain

      - alert: SoftSensorErrorHigh
        expr: softsensor_error_rmse > 2 * softsensor_tolerance and softsensor:judged
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The error of {{ $labels.sensor }} is over twice its tolerance"
          runbook_url: docs/reference/alerts.md#softsensorerrorhigh

      - alert: SoftSensorNoBetterThanLastLab
        expr: softsensor_error_rmse >= softsensor_last_lab_rmse and softsensor:judged
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.sensor }} is no better than holding the last lab value"
          runbook_url: docs/reference/alerts.md#softsensornobetterthanlastlab

      - alert: SoftSensorInputDrift
        expr: softsensor_drift_score >= 1 and ignoring (tag) softsensor:operating
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tag }}, an input of {{ $labels.sensor }}, has drifted"
          runbook_url: docs/reference/alerts.md#softsensorinputdrift

      - alert: SoftSensorResidualDrift
        expr: softsensor_residual_drift_score >= 1 and softsensor:operating
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Lab results have moved away from the estimates of {{ $labels.sensor }}"
          runbook_url: docs/reference/alerts.md#softsensorresidualdrift

      - alert: SoftSensorLabOverdue
        expr: softsensor_lab_overdue == 1 and softsensor:operating
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Lab results for {{ $labels.sensor }} are overdue"
          runbook_url: docs/reference/alerts.md#softsensorlaboverdue

      - alert: SoftSensorRetrainingFailing
        expr: softsensor_retrain_failing == 1 and softsensor:operating
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The latest retraining of {{ $labels.sensor }} failed"
          runbook_url: docs/reference/alerts.md#softsensorretrainingfailing

      - alert: SoftSensorModelWaiting
        expr: softsensor_model_waiting_version and softsensor:operating
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A better model of {{ $labels.sensor }} waits for approval"
          runbook_url: docs/reference/alerts.md#softsensormodelwaiting
