"""Settings that train in a blink. They import nothing, so a GPU box without Ray can use them."""

DATA = {"phantoms": {"patients": 12, "frames": 1, "size": 32}, "split": {"val": 0.25}}
TRAIN = {"epochs": 3, "image_size": 32, "lr": 0.03, "augment": "flips"}
TRAIN |= {"images_per_epoch": 40}
TINY = {
    "moe_adapter": {"backbone": "test_vit", "weights": "random"},
    "transcc": {"width": 24, "depth": 4, "heads": 2, "decoder_width": 4},
    "unetr": {"width": 16, "heads": 2, "decoder_width": 4},
    "pretrained_unet": {"backbone": "test_resnet", "weights": "random", "decoder_width": 4},
    "vnet": {"width": 4, "dropout": 0.1},
}
TRANSCC = {"name": "transcc", "width": 16, "depth": 4, "heads": 2, "decoder_width": 2}


def tiny_moe(weights):
    """A `base` with the MoE adapter on timm's smallest ViT."""
    model = {"name": "moe_adapter", "backbone": "test_vit", "weights": str(weights), "depth": 4}
    return {"model": model | {"decoder_width": 16}, "train": TRAIN | {"lr": 0.003}}
