# The configuration of the Compose stack's scorer and simulated plant.
kafka:
  brokers: ["kafka:9092"]
state: /var/lib/softsensor/state
metrics: 0.0.0.0:9464  # inside the stack's own network; the port is not published
ray: ray-head:6379
sensors:
  silicon:
    target: silicon
    history: /var/lib/softsensor/furnace.csv  # the simulated plant writes it
    topics: {readings: plant.readings, labs: plant.labs, estimates: plant.silicon}
