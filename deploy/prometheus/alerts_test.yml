# promtool test rules alerts_test.yml
# Samples are a minute apart: `1x9` is ten ones, `0+5x9` rises by five, and `_` is no sample.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: A scorer is down or hung, but a quick restart passes
    interval: 1m
    input_series:
      - {series: 'up{job="softsensor", instance="gone"}', values: 1 0 1 1 0x9 1x9}
      - {series: 'up{job="softsensor", instance="hung"}', values: 1x23}
      - {series: 'softsensor_up{sensor="a", instance="hung"}', values: 1x3 0x9 1x9}
      - {series: 'up{job="other"}', values: 0x23}
    alert_rule_test:
      - alertname: SoftSensorDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: softsensor, instance: gone}
            exp_annotations:
              summary: gone is down or hung
              runbook_url: docs/reference/alerts.md#softsensordown
          - exp_labels: {severity: critical, sensor: a, instance: hung}
            exp_annotations:
              summary: a is down or hung
              runbook_url: docs/reference/alerts.md#softsensordown
      - {alertname: SoftSensorDown, eval_time: 1m, exp_alerts: []}
      - {alertname: SoftSensorDown, eval_time: 20m, exp_alerts: []}

  - name: No scorer is scraped at all
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x10}
    alert_rule_test:
      - alertname: SoftSensorDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: softsensor}
            exp_annotations:
              summary: Every scorer is down or hung
              runbook_url: docs/reference/alerts.md#softsensordown

  - name: Kafka and Ray go away and come back
    interval: 1m
    input_series:
      - {series: 'softsensor_broker_up{sensor="a"}', values: 0x20 1x9}
      - {series: 'softsensor_ray_up{sensor="a"}', values: 0x20 1x9}
    alert_rule_test:
      - alertname: SoftSensorBrokerDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, sensor: a}
            exp_annotations:
              summary: a cannot read from Kafka or write to it
              runbook_url: docs/reference/alerts.md#softsensorbrokerdown
      - {alertname: SoftSensorBrokerDown, eval_time: 1m, exp_alerts: []}
      - {alertname: SoftSensorBrokerDown, eval_time: 25m, exp_alerts: []}
      - alertname: SoftSensorRayDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, sensor: a}
            exp_annotations:
              summary: a cannot reach Ray, so it cannot retrain
              runbook_url: docs/reference/alerts.md#softsensorraydown
      - {alertname: SoftSensorRayDown, eval_time: 10m, exp_alerts: []}
      - {alertname: SoftSensorRayDown, eval_time: 25m, exp_alerts: []}

  - name: Silence pages, unless the plant was last seen down
    interval: 1m
    input_series:
      - {series: 'softsensor_stream_silent{sensor="a"}', values: 1x70 0x9}
      - {series: 'softsensor_plant_running{sensor="a"}', values: 1x80}
      - {series: 'softsensor_stream_silent{sensor="never_fed"}', values: 1x70 0x9}
      - {series: 'softsensor_stream_silent{sensor="stopped"}', values: 1x70 0x9}
      - {series: 'softsensor_plant_running{sensor="stopped"}', values: 0x80}
    alert_rule_test:
      - alertname: SoftSensorStreamSilent
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: critical, sensor: a}
            exp_annotations:
              summary: a gets no readings
              runbook_url: docs/reference/alerts.md#softsensorstreamsilent
          - exp_labels: {severity: critical, sensor: never_fed}
            exp_annotations:
              summary: never_fed gets no readings
              runbook_url: docs/reference/alerts.md#softsensorstreamsilent
      - {alertname: SoftSensorStreamSilent, eval_time: 75m, exp_alerts: []}
      - alertname: SoftSensorSilentInStop
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, sensor: stopped}
            exp_annotations:
              summary: stopped gets no readings; the last ones showed the plant down
              runbook_url: docs/reference/alerts.md#softsensorsilentinstop
      - {alertname: SoftSensorSilentInStop, eval_time: 30m, exp_alerts: []}
      - {alertname: SoftSensorSilentInStop, eval_time: 75m, exp_alerts: []}

  - name: Lag that grows counts; a replay, a burst and a trickle don't
    interval: 1m
    input_series:
      - {series: 'softsensor_consumer_lag{sensor="a"}', values: 0+500x30 0x20}
      - {series: 'softsensor_consumer_lag{sensor="replay"}', values: 9000000-100000x50}
      - {series: 'softsensor_consumer_lag{sensor="burst"}', values: 0x18 1000+1000x7 0x25}
      - {series: 'softsensor_consumer_lag{sensor="trickle"}', values: 0+1x50}
    alert_rule_test:
      - alertname: SoftSensorLagGrowing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: critical, sensor: a}
            exp_annotations:
              summary: a is falling further behind its topics
              runbook_url: docs/reference/alerts.md#softsensorlaggrowing
      - {alertname: SoftSensorLagGrowing, eval_time: 10m, exp_alerts: []}
      - {alertname: SoftSensorLagGrowing, eval_time: 40m, exp_alerts: []}

  - name: Rejections that go on count; a single one doesn't
    interval: 1m
    input_series:
      - {series: 'softsensor_rejected_messages_total{sensor="a", reason="json"}', values: 0+1x50 50x30}
      - {series: 'softsensor_rejected_messages_total{sensor="once", reason="json"}', values: 0x34 1x45}
    alert_rule_test:
      - alertname: SoftSensorMessagesRejected
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, sensor: a, reason: json}
            exp_annotations:
              summary: "a keeps rejecting messages: json"
              runbook_url: docs/reference/alerts.md#softsensormessagesrejected
      - {alertname: SoftSensorMessagesRejected, eval_time: 80m, exp_alerts: []}

  - name: A gap found at start-up is reported for an hour
    interval: 1m
    input_series:
      - {series: 'softsensor_lost_messages_total{sensor="a"}', values: _ 700x80}
      - {series: 'softsensor_lost_messages_total{sensor="whole"}', values: 0x80}
    alert_rule_test:
      - alertname: SoftSensorMessagesLost
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, sensor: a}
            exp_annotations:
              summary: Kafka deleted messages before a had read them
              runbook_url: docs/reference/alerts.md#softsensormessageslost
      - {alertname: SoftSensorMessagesLost, eval_time: 70m, exp_alerts: []}

  - name: Everything is wrong with a running plant's models, until minute 150
    interval: 1m
    input_series:
      - &quality {series: 'softsensor_quality{sensor="a"}', values: 2x150 0x9}
      - &model_version {series: 'softsensor_model_version{sensor="a"}', values: 1x160}
      - &error_rmse {series: 'softsensor_error_rmse{sensor="a"}', values: 0.3x150 0.1x9}
      - &tolerance {series: 'softsensor_tolerance{sensor="a"}', values: 0.1x160}
      - &last_lab_rmse {series: 'softsensor_last_lab_rmse{sensor="a"}', values: 0.2x160}
      - &lab_results_compared {series: 'softsensor_lab_results_compared{sensor="a"}', values: 30x160}
      - &residual_drift_score {series: 'softsensor_residual_drift_score{sensor="a"}', values: 1x150 0.9x9}
      - &lab_overdue {series: 'softsensor_lab_overdue{sensor="a"}', values: 1x150 0x9}
      - &retrain_failing {series: 'softsensor_retrain_failing{sensor="a"}', values: 1x150 0x9}
      - &waiting {series: 'softsensor_model_waiting_version{sensor="a"}', values: 2x150 stale}
      - &stream_silent {series: 'softsensor_stream_silent{sensor="a"}', values: 0x160}
      - &wind {series: 'softsensor_drift_score{sensor="a", tag="wind"}', values: 1x150 0.9x9}
      - &coal {series: 'softsensor_drift_score{sensor="a", tag="coal"}', values: 0.9x160}
      - &b_quality {series: 'softsensor_quality{sensor="b"}', values: 1x150 0x9}
      - &b_silent {series: 'softsensor_stream_silent{sensor="b"}', values: 0x160}
      - {series: 'softsensor_plant_running{sensor="a"}', values: 1x160}
      - {series: 'softsensor_plant_running{sensor="b"}', values: 1x160}
    alert_rule_test:
      - alertname: SoftSensorBadQuality
        eval_time: 150m
        exp_alerts:
          - exp_labels: {severity: critical, sensor: a}
            exp_annotations:
              summary: a gives no estimate, though the plant is running
              runbook_url: docs/reference/alerts.md#softsensorbadquality
      - {alertname: SoftSensorBadQuality, eval_time: 4m, exp_alerts: []}
      - {alertname: SoftSensorBadQuality, eval_time: 160m, exp_alerts: []}
      - alertname: SoftSensorUncertain
        eval_time: 150m
        exp_alerts:
          - exp_labels: {severity: warning, sensor: b}
            exp_annotations:
              summary: b has been uncertain for two hours
              runbook_url: docs/reference/alerts.md#softsensoruncertain
      - {alertname: SoftSensorUncertain, eval_time: 4m, exp_alerts: []}
      - {alertname: SoftSensorUncertain, eval_time: 160m, exp_alerts: []}
      - alertname: SoftSensorErrorHigh
        eval_time: 150m
        exp_alerts:
          - exp_labels: {severity: warning, sensor: a}
            exp_annotations:
              summary: The error of a is over twice its tolerance
              runbook_url: docs/reference/alerts.md#softsensorerrorhigh
      - {alertname: SoftSensorErrorHigh, eval_time: 4m, exp_alerts: []}
      - {alertname: SoftSensorErrorHigh, eval_time: 160m, exp_alerts: []}
      - alertname: SoftSensorNoBetterThanLastLab
        eval_time: 150m
        exp_alerts:
          - exp_labels: {severity: warning, sensor: a}
            exp_annotations:
              summary: a is no better than holding the last lab value
              runbook_url: docs/reference/alerts.md#softsensornobetterthanlastlab
      - {alertname: SoftSensorNoBetterThanLastLab, eval_time: 4m, exp_alerts: []}
      - {alertname: SoftSensorNoBetterThanLastLab, eval_time: 160m, exp_alerts: []}
      - alertname: SoftSensorInputDrift
        eval_time: 150m
        exp_alerts:
          - exp_labels: {severity: warning, sensor: a, tag: wind}
            exp_annotations:
              summary: wind, an input of a, has drifted
              runbook_url: docs/reference/alerts.md#softsensorinputdrift
      - {alertname: SoftSensorInputDrift, eval_time: 4m, exp_alerts: []}
      - {alertname: SoftSensorInputDrift, eval_time: 160m, exp_alerts: []}
      - alertname: SoftSensorResidualDrift
        eval_time: 150m
        exp_alerts:
          - exp_labels: {severity: warning, sensor: a}
            exp_annotations:
              summary: Lab results have moved away from the estimates of a
              runbook_url: docs/reference/alerts.md#softsensorresidualdrift
      - {alertname: SoftSensorResidualDrift, eval_time: 4m, exp_alerts: []}
      - {alertname: SoftSensorResidualDrift, eval_time: 160m, exp_alerts: []}
      - alertname: SoftSensorLabOverdue
        eval_time: 150m
        exp_alerts:
          - exp_labels: {severity: warning, sensor: a}
            exp_annotations:
              summary: Lab results for a are overdue
              runbook_url: docs/reference/alerts.md#softsensorlaboverdue
      - {alertname: SoftSensorLabOverdue, eval_time: 4m, exp_alerts: []}
      - {alertname: SoftSensorLabOverdue, eval_time: 160m, exp_alerts: []}
      - alertname: SoftSensorRetrainingFailing
        eval_time: 150m
        exp_alerts:
          - exp_labels: {severity: warning, sensor: a}
            exp_annotations:
              summary: The latest retraining of a failed
              runbook_url: docs/reference/alerts.md#softsensorretrainingfailing
      - {alertname: SoftSensorRetrainingFailing, eval_time: 4m, exp_alerts: []}
      - {alertname: SoftSensorRetrainingFailing, eval_time: 160m, exp_alerts: []}
      - alertname: SoftSensorModelWaiting
        eval_time: 150m
        exp_alerts:
          - exp_labels: {severity: warning, sensor: a}
            exp_annotations:
              summary: A better model of a waits for approval
              runbook_url: docs/reference/alerts.md#softsensormodelwaiting
      - {alertname: SoftSensorModelWaiting, eval_time: 160m, exp_alerts: []}

  - name: With the same figures, a plant that is down on purpose raises nothing
    interval: 1m
    input_series:
      - {series: 'softsensor_plant_running{sensor="a"}', values: 0x160}
      - {series: 'softsensor_plant_running{sensor="b"}', values: 0x160}
      - *quality
      - *model_version
      - *error_rmse
      - *tolerance
      - *last_lab_rmse
      - *lab_results_compared
      - *residual_drift_score
      - *lab_overdue
      - *retrain_failing
      - *waiting
      - *stream_silent
      - *wind
      - *coal
      - *b_quality
      - *b_silent
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname!="SoftSensorDown"}[160m])
        eval_time: 160m
        exp_samples: []

  - name: Nor does a new sensor, with no model yet or few lab results to be judged on
    interval: 1m
    input_series:
      - {series: 'softsensor_plant_running{sensor="a"}', values: 1x160}
      - {series: 'softsensor_lab_results_compared{sensor="a"}', values: 9x160}
      - *quality
      - *error_rmse
      - *tolerance
      - *last_lab_rmse
      - *stream_silent
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname!="SoftSensorDown"}[160m])
        eval_time: 160m
        exp_samples: []
