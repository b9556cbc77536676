# What the MoE adapter's studies share. `paper` is the paper's set-up; `quick` is the same
# experiment shrunk to minutes on two CPU cores.
preset: quick

base:
  model: {name: moe_adapter, experts: 4, top_k: 2, bottleneck_ratio: 0.25, stages: [1, 2, 3, 4]}
  train: {loss: {name: dice_bce, bce_weight: 0.7}, optimizer: adamw, weight_decay: 0.01, batch_size: 4}

presets:
  quick:
    seeds: 3
    base:
      model:
        backbone: vit_tiny_patch16_224.augreg_in21k_ft_in1k
        depth: 4
        scale: 1
        decoder_width: 64
      train: {epochs: 3, image_size: 256, lr: 3e-3, schedule: cosine, warmup: 0.05, augment: flips}
  paper:
    needs_real_data: true
    seeds: 5
    resources: {workers: 4, gpus_per_worker: 1, cpus_per_worker: 3, micro_batch: 1, recompute: true}
    base:
      model: {backbone: samvit_large_patch16.sa1b}
      train: {epochs: 40, image_size: 1024, lr: 3e-4, precision: bf16}
