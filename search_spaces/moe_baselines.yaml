# Tables 1 and 2 of the MoE adapter paper: the adapter against its baselines, and against a U-Net on
# a pretrained encoder, which the paper did not run. For table 2, add --external.
#
#   angiosweep run moe_baselines [--data FOLDER] [--external FOLDER] [--preset paper]
#
# quick: 21 trials, several minutes on two cores. paper: 35 trials on four GPUs each.
# nnU-Net and the diffusion model train elsewhere, and join as 'arms.nnunet.predictions=[FOLDER]'.
extends: moe_base
name: moe-baselines

reference: moe_adapter
arms:
  moe_adapter:     {}
  adapter_seg:     {model: {experts: 1, top_k: 1}}
  unet:            {model: {name: unet}}
  attention_unet:  {model: {name: attention_unet}}
  nnwnet:          {model: {name: nnwnet}}
  pretrained_unet: {model: {name: pretrained_unet}}
  maskvsc:
    model: {name: unet}
    train: {masking: {width: 11}, loss: bce_connectivity, optimizer: adam, betas: [0.5, 0.999], weight_decay: 0}

presets:
  # To stay near half a minute a trial, the convolutional arms get half the adapters' resolution and
  # two epochs, which is against them. They then share their trials with transcc_baselines.
  quick:
    arms:
      unet:
        model: {width: 8}
        train: &brief {epochs: 2, batch_size: 2, image_size: 128, lr: 3e-3, warmup: 0.1, augment: none}
      attention_unet:  {model: {width: 4}, train: *brief}
      nnwnet:          {model: {width: 4}, train: *brief}
      pretrained_unet: {model: {backbone: resnet18.a1_in1k, decoder_width: 4}, train: *brief}
      maskvsc:         {model: {width: 8}, train: *brief}
  paper:
    arms:
      maskvsc: {train: {lr: 2e-4}}
