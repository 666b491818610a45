# Two sensors: one with the least that is needed, and one with most of what can be said.
# `softsensor init` writes such a file from your own export. docs/reference/configuration.md has every setting.

kafka:
  brokers: ["127.0.0.1:9092"]
  # client:
  #   security_protocol: SASL_SSL
  #   sasl_mechanism: SCRAM-SHA-512
  #   sasl_plain_username: softsensor
  #   sasl_plain_password: ${KAFKA_PASSWORD}
state: state
metrics: 127.0.0.1:9464
ray: local

sensors:
  # Whole rows of JSON. With no history, it collects lab results until it can train.
  silicon:
    target: SI
    inputs: [blast_temp, top_pressure, coal_rate]
    # history: furnace.csv
    topics: {readings: plant.readings, labs: plant.labs, estimates: plant.silicon}

  # Tags that come one by one from a Kepware gateway.
  butane:
    target: C4
    inputs: [TI101, TI102, PI103, FI104]
    # history: column.xlsx
    # labs: lims.csv
    # file: {date_order: dmy, missing: [-9999], sample_point: Bottoms}
    topics:
      readings: [column.temperatures, column.flows]
      labs: plant.labs
      estimates: column.butane
    format: {preset: kepware, prefix: Channel1.Device1.}
    period: 1min
    timezone: Europe/Berlin
    lab_delay: 45min
    range: [0, 100]
    tolerance: 0.2
    running: {tag: FI100, above: 20, settle: 2h}
    exclude:
      - {start: 2026-02-03, end: 2026-02-05T14:00:00}
    tags:
      TI101: {dead_time: 20min, range: [0, 250]}
    retrain: {every: 1d, window: 90d, approval: manual}
