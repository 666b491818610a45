target: silicon
running: {tag: blast_flow, above: 2000, settle: 30min}
retrain: {every: 20h}
