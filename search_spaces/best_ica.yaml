# The best recipes found for the X-ray angiograms of ICA_NJ, chosen on validation data alone.
#
#   angiosweep run best_ica --data FOLDER [--external FOLDER] [--preset equal]
#
# cpu: the better arm alone, about 70 minutes on two cores.
# equal: both arms on 3,600 crops, with three seeds, about 35 minutes on two cores.
# gpu: both arms on 19,200 whole images, six trials at once on a large GPU. It has never been run.
# docs/results.md has the scores.
name: best-ica
preset: cpu

base:
  model: {name: pretrained_unet, backbone: resnet18.a1_in1k}
  train: {epochs: 8, augment: full, schedule: cosine, warmup: 0.05}

arms:
  pretrained_unet: {}

presets:
  cpu:
    seeds: 1
    resources: {cpus_per_worker: 2}
    base:
      model: {decoder_width: 8}
      train: {images_per_epoch: 2800, batch_size: 4, image_size: 384, crop: 256, lr: 1.5e-3}
  equal:
    name: best-ica-equal
    seeds: 3
    base:
      train: {epochs: 3, images_per_epoch: 1200, crop: 192, augment: flips}
    arms:
      # Not the search's batch of 2, with which BatchNorm validates worse the longer it trains.
      pretrained_unet:
        model: {decoder_width: 8}
        train: {batch_size: 4, image_size: 384, lr: 1.5e-3}
      moe_adapter:
        model:
          name: moe_adapter
          backbone: vit_tiny_patch16_224.augreg_in21k_ft_in1k
          depth: 4
          scale: 1
          image_branch: true
        train: {batch_size: 2, image_size: 320, lr: 1.64e-3}
    contrasts:
      - [moe_adapter, pretrained_unet]
  gpu:
    name: best-ica-gpu
    seeds: 3
    resources: {gpus_per_worker: 0.16}
    base:
      train: {images_per_epoch: 2400, batch_size: 8, image_size: 512, lr: 2e-3, precision: bf16}
    arms:
      moe_adapter:
        model:
          name: moe_adapter
          backbone: vit_tiny_patch16_224.augreg_in21k_ft_in1k
          scale: 1
          image_branch: true
    contrasts:
      - [moe_adapter, pretrained_unet]
