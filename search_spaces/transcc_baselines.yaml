# Table 1 of the TransCC paper: TransCC against nine baselines, all trained alike, and against a
# U-Net on a pretrained encoder, which the paper did not run.
#
#   angiosweep run transcc_baselines [--data FOLDER] [--preset paper]
#
# quick: 36 trials, about ten minutes on two cores. paper: 60 trials on one GPU each.
extends: transcc_base
name: transcc-baselines

reference: transcc
arms:
  transcc:           {}
  plain_vit:         {model: {fie: false, mep: false}}   # the paper's UNETR row: TransCC's decoder
  unetr:             {model: {name: unetr}}
  unet:              {model: {name: unet}}
  unet_plus_plus:    {model: {name: unet_plus_plus}}
  attention_unet:    {model: {name: attention_unet}}
  vnet:              {model: {name: vnet}}
  resunet:           {model: {name: resunet}}
  resunet_plus_plus: {model: {name: resunet_plus_plus}}
  r2unet:            {model: {name: r2unet}}
  channel_unet:      {model: {name: channel_unet}}
  pretrained_unet:   {model: {name: pretrained_unet}}

presets:
  quick:
    arms:
      unetr:             {model: {width: 48, heads: 3, decoder_width: 8}}
      unet:              {model: {width: 8}}
      unet_plus_plus:    {model: {width: 4}}
      attention_unet:    {model: {width: 4}}
      vnet:              {model: {width: 4, dropout: 0.1}}
      resunet:           {model: {width: 6}}
      resunet_plus_plus: {model: {width: 4}}
      r2unet:            {model: {width: 4}}
      channel_unet:      {model: {width: 4}}
      pretrained_unet:   {model: {backbone: resnet18.a1_in1k, decoder_width: 4}}
