# Which recipe suits X-ray angiograms best? The MoE adapter and a U-Net on a pretrained encoder get
# the same hours. best_ica.yaml trains the outcome for longer.
#
#   angiosweep run ica_search --data FOLDER
#
# About 15 minutes on two cores that have bf16 instructions. On others, add
# base.train.precision=fp32 and raise budget.hours.
name: ica-search

base:
  model: {name: moe_adapter, backbone: vit_tiny_patch16_224.augreg_in21k_ft_in1k, scale: 1}
  train: {epochs: 2, images_per_epoch: 700, crop: 192, schedule: cosine, warmup: 0.05, precision: bf16}

space:
  train.image_size: [256, 320, 384, 512]
  train.batch_size: [2, 4]
  train.augment: [flips, full]
  train.lr: {low: 5e-4, high: 5e-3, log: true}

arms:
  moe_adapter:
    space:
      model.depth: [4, 8, 12]
      model.decoder_width: [128, 256]
      model.image_branch: [false, true]
  pretrained_unet:
    model: {name: pretrained_unet, backbone: resnet18.a1_in1k}
    space:
      model.decoder_width: [4, 8, 16]

budget: {hours: 0.18}
sampler: {name: tpe, n_startup_trials: 5}
finalists: 1
seeds: 1
