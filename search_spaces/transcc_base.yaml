# What TransCC's studies share. `paper` is the paper's set-up, reading its "900 iterations" as
# epochs; `quick` shrinks it to about half a minute a trial on one CPU core.
preset: quick

base:
  model: {name: transcc, fie: true, mep: true, expansion: 4}

presets:
  quick:
    seeds: 3
    base:
      model: {width: 96, depth: 4, heads: 3, decoder_width: 8}
      # Dice + BCE: in so few steps BCE alone leaves most vessels below the threshold.
      train: {loss: dice_bce, epochs: 2, batch_size: 2, image_size: 128, lr: 3e-3, schedule: cosine, warmup: 0.1}
  paper:
    needs_real_data: true
    seeds: 5
    data: {empty_slices: false}
    resources: {gpus_per_worker: 1, cpus_per_worker: 3}
    base:
      model: {width: 768, depth: 12, heads: 12, decoder_width: 64}
      train: {loss: bce, epochs: 900, batch_size: 4, image_size: 224, optimizer: adam, lr: 1e-3, weight_decay: 0}
