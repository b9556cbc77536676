# The best recipes found for the X-ray angiograms of ICA_NJ, chosen on validation data alone.
#
#   angiosweep run best_ica --data FOLDER [--external FOLDER] [--preset equal]
#
# long: the better arm alone, about 70 minutes on one core that has bf16 instructions.
# equal: both of ica_search's winners on the same 7,000 crops, 6 trials of about 8 minutes.
# docs/results.md has the scores.
name: best-ica
preset: long

base:
  model: {name: pretrained_unet, backbone: resnet18.a1_in1k, decoder_width: 8}
  train: {image_size: 384, schedule: cosine, warmup: 0.05, precision: bf16}

arms:
  pretrained_unet: {}

presets:
  long:
    seeds: 1
    base:
      train: {epochs: 10, images_per_epoch: 4000, batch_size: 4, crop: 256, augment: full, lr: 1.5e-3}
  equal:
    name: best-ica-equal
    seeds: 3
    base:
      train: {epochs: 4, images_per_epoch: 1750, batch_size: 2, crop: 192, augment: flips, lr: 5.33e-4}
    arms:
      moe_adapter:
        model:
          name: moe_adapter
          backbone: vit_tiny_patch16_224.augreg_in21k_ft_in1k
          depth: 4
          scale: 1
          decoder_width: 256
          image_branch: true
        train: {image_size: 320, lr: 1.64e-3}
    contrasts:
      - [moe_adapter, pretrained_unet]
