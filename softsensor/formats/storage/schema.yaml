# All that softsensor stores, in the present format version.
#
# Each record has exactly these fields, as name:type, and a file with one more or one less is
# refused. T[] is a list, T{} a map from text, T? may be null, and a|b is one of those words.
# Times are seconds since 1970. To change anything here, see "Stored formats" in
# docs/architecture.md.
records:
  # The state: one checkpoint, and logs of Decision and Estimates.
  Checkpoint: snapshot:Snapshot stream:StreamState
  Snapshot: state:SensorState rows:CleanedRows raw:Rows profile:InputProfile? labs:LabEntry[]
    models:Model[] examples:Examples?
  SensorState: settings:SensorSettings wanted:str[] timed:bool inputs:InputState
    history:HistoryState waiting_labs:LabResult[] window_start:float registry:RegistryState
    schedule:Schedule monitor:MonitorState checks_changed:float? found_inputs:str[]
    found_period:float?
  # As in a configuration: durations are text, such as 90s.
  SensorSettings: target:str inputs:str[] model:auto|kelm|ensemble seed:int period:float?
    lateness:float? lab_delay:float? timezone:ZoneInfo? exclude:Excluded[] running:Running?
    tolerance:float? range:float[]? tags:TagSettings{} retrain:Retrain
  Excluded: start:datetime end:datetime
  Running: tag:str above:float? below:float? settle:float
  TagSettings: dead_time:float? span:float? range:float[]? kind:category?
  Retrain: every:float? window:float? approval:auto|manual timeout:float
  InputState: running:RunningState checks:CheckState good:array good_time:array recovery:Recovery
    means:MovingMeans off:str[] rescalings:Rescaling[]
  RunningState: stopped:bool started:float? down:bool false_stop:float[]?
  CheckState: held:array value:array reported:array changed:array spiked:array recent:array
    recent_times:array pace:Pace
  Pace: gap:array since:array repeats:array
  Recovery: sound:array until:array doubt:array
  MovingMeans: sums:array weights:array stepped:array step_time:array
  Rescaling: tag:str since:float scale:float offset:float
  HistoryState: period:float? rows_seen:int thinned_to:int
  LabResult: sampled:float known:float value:float? censored:bool side:str
  RegistryState: champion:int previous:int waiting:int latest:int took_over:float? step:float
    previous_rmse:float? checks_done:int frozen:bool disowned:bool served:int[] outcomes:int{}
  Schedule: fresh:int in_hand:int last:float? asked:str? running:str? failures:int not_before:float?
    requests:int changed_at:float? since_change:int? unfamiliar:int still_unfamiliar:bool
    awaits_inputs:bool
  MonitorState: calibration:Calibration restart:RestartTracker hold:Hold latest:Latest review:Review?
  Calibration: trial:array since:float? stretch:float
  RestartTracker: last_up:float? resumed:float? restarted:float? in_doubt:bool correction:float
    gaps:float[] unbroken:float? pauses:float[][]
  Hold: clear:int
  Latest: quality:Quality? reasons:str[] notes:str[] running:bool? counts:int[]
  Review: performance:Performance outliers:OutlierTest range:float[] tolerance:float?
    blind_width:float lab_range:float[] widest:float odds:float unusual:float
  Performance: half_width:float lately:float usual_width:float narrow_width:float surprise:float drift:float?
    changed_at:float? reasons:Reason[] notes:Reason[] last_heard:float lab_interval:float
    lab_delay:float patience:float compared:int rmse:float? mae:float? bias:float? hit_rate:float? coverage:float?
    last_lab_rmse:float?
  OutlierTest: surprise:float usual:float[] credible:float[] possible:float[]
  # `faults` holds Fault codes. The columns of `published`: estimate, lower, upper, scale, usual.
  CleanedRows: times:array values:array faults:array usable:array published:array merged:array
  Rows: times:array values:array
  InputProfile: limits:TagLimits novelty:NoveltyModel correlation:array drift:Reference
  TagLimits: period:float timed:bool low:array high:array jump:array spike:array flat:array
    rests:array category:array levels:array
  NoveltyModel: known:array mean:array scale:array low:array high:array precision:array axes:array
    weights:array
  Reference: levels:array span:float[]
  LabEntry: sampled:float known:float value:float? state:LabState estimate:float? lower:float?
    upper:float? last_lab:float? used_from:float held_until:float? side:str was:LabState?
    scale:float usual:float?
  # A model.
  Model: version:int settings:SensorSettings timed:bool period:float seed:int tuned:Hyperparameters
    profile:InputProfile trial:Trial window:float[] lab_results:int examples:Examples scope:Scope
  Scope: since:float earlier:Stretch[]
  Stretch: start:float end:float scale:float offset:float
  Hyperparameters: features:LaggedMeans kelms:KELMDesign[] ensemble:EnsembleDesign? changes:array
    until:float lab_results:int effects:TagEffect[] convergence:array front:array chosen:array
    weighing:Weighing summary:str{}
  Weighing: recent:int ensemble:float fitted:float evidence:float
  LaggedMeans: tag:array near:array far:array bounds:array? level:array?
  KELMDesign: kernel:PlantKernel warps:Warp[] variance:float
  PlantKernel: centre:array weights:array metric:array scales:Scales changes:array
  Scales: noise:float linear:float radial:float sharpness:float short:float short_time:float
    long:float long_time:float linear_drift:float radial_drift:float drift_time:float step:float
  Warp: centre:float width:float low:float high:float level:float scale:float
  EnsembleDesign: centre:array reach:array wariness:array layer:Layer steps:Steps c:array
    bias:array bias_time:array memory:array changes:array step:float warp:Warp variance:float
  Layer: weights:array biases:array activation:str
  Steps: feature:array slope:array offset:array height:array middle:array
  TagEffect: importance:float gain:float dead_time:float span:float
  Trial: sampled:array values:array estimates:array blind:array
  Examples: sampled:array known:array x:array y:array
  StreamState: target:str merger:MergerState timezone:str? zoned:bool? grid:float? offsets:int{}
    rejected:int{} gaps:int
  # The columns of `labs`: sampled, known, value, limit (1 unknown, 2 <, 3 >), Kafka timestamp.
  MergerState: columns:str[] covered:float closed:float latest:array stragglers:Stragglers
    partitions:Partition{} waiting:Readings labs:array
  Stragglers: arrived:array skews:array held:Readings missed:Readings shelved:Readings
  # The table's columns: time, tag, value, Kafka timestamp, offset, and 1 if the time is UTC.
  Readings: table:array
  Partition: front:float moved:float doubted:Readings run:Readings
  # A model file.
  ModelFile: model:Model probe:Rows expected:array sensor:SavedSensor?
  SavedSensor: name:str settings:SensorSettings file:Any{} snapshot:Snapshot pending:Pending?
    conventions:Conventions
  Pending: ready:float trained:Retrained
  Retrained: model:Model? error:str?
  Conventions: dated:bool? zoned:bool? sentinels:float[] lab_lines:bool? reported_by_day:bool?
    lab_delay:float? labs_apart:bool?
  Decision: time:float outcome:Outcome trigger:str reason:str champion:int model:int?
    window:float[]? lab_results:int settings:str{}? seed:int? compared:int champion_rmse:float?
    challenger_rmse:float?
  # `quality` holds Quality codes.
  Estimates: times:array valid_until:array estimate:array lower:array upper:array quality:array
    reasons:str[][] notes:str[][] model:array
  # The audit, and the settings that the sensor was last started with.
  Change: time:float user:str action:str reason:str subject:str before:str after:str
  Configured: settings:str{}
enumerations:
  Quality: 0:good 1:uncertain 2:bad
  Reason: collecting:no_model plant_down inputs_lost stream_silent unfamiliar recovering lab_overdue lab_suspect lab_provisional lab_disagrees losing_to_last_lab:losing restarted no_past beyond_lab_range:beyond_labs wide_interval limited clearing
  LabState: accepted provisional suspect withdrawn censored unusable
  Outcome: promoted rejected skipped failed waiting rolled_back
  Fault: 0:none 1:missing 2:range 3:spike 4:frozen 5:stale 6:off
