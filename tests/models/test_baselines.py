import pytest
import timm
import torch
from safetensors.torch import save_file

from angiosweep.errors import UserError
from angiosweep.models.registry import lookup


def build(name, size=32, **settings):
    return lookup("model", name)(**settings).build(size)


def parameters(name, **settings):
    with torch.device("meta"):
        return sum(parameter.numel() for parameter in build(name, **settings).parameters())


def test_parameter_counts_are_the_published_ones():
    second_class = sum(width + 1 for width in (16, 32, 64, 128, 256))
    assert parameters("nnwnet") + second_class == 7_043_754
    assert round(parameters("channel_unet"), -4) == 49_150_000
    assert round(parameters("r2unet", shared_norm=True), -4) == 39_090_000
    assert round(parameters("resunet_plus_plus"), -4) == 4_060_000


def test_nnwnet_supervises_five_scales_in_training_only():
    images = torch.rand(2, 1, 64, 32)
    model = build("nnwnet", width=2)
    assert [scale.shape[2] for scale in model(images)] == [64, 32, 16, 8, 4]
    assert model.eval()(images).shape == images.shape
    assert build("nnwnet", width=2, deep_supervision=False)(images).shape == images.shape


def test_vnet_is_monais_at_the_default_settings():
    from monai.networks.nets import VNet

    ours, theirs, images = build("vnet").eval(), VNet(2).eval(), torch.rand(1, 1, 32, 32)
    ours.net.load_state_dict(theirs.state_dict())
    assert torch.equal(ours(images), theirs(images))


def test_unetr_is_monais_at_the_training_size():
    from monai.networks.nets import UNETR

    ours = build("unetr", 48, width=16, heads=2, decoder_width=2).eval()
    theirs = UNETR(1, 1, 48, 2, hidden_size=16, mlp_dim=64, num_heads=2, spatial_dims=2).eval()
    ours.net.unetr.load_state_dict(theirs.state_dict(), strict=False)
    tokens, fixed = ours.net.unetr.vit.patch_embedding[0], theirs.vit.patch_embedding
    tokens.embed.load_state_dict(fixed.patch_embeddings.state_dict())
    tokens.positions.data = fixed.position_embeddings.data.transpose(1, 2).reshape(1, 16, 3, 3)
    images = torch.rand(1, 1, 48, 48)
    torch.testing.assert_close(ours(images), theirs(images), atol=1e-4, rtol=1e-4)


def test_pretrained_unet_starts_from_the_named_weights(tmp_path):
    state = timm.create_model("test_resnet").state_dict()
    save_file(state, tmp_path / "encoder.safetensors")
    model = build(
        "pretrained_unet", backbone="test_resnet", weights=str(tmp_path / "encoder.safetensors")
    )
    loaded = model.net.encoder.model.state_dict()
    assert torch.equal(loaded["layer3.0.conv1.weight"], state["layer3.0.conv1.weight"])
    torch.testing.assert_close(loaded["conv1.0.weight"][:, 0], state["conv1.0.weight"].sum(1))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backbone": "test_vit", "weights": "random"}, "convolutional backbone"),
        ({"weights": "absent.safetensors"}, "does not exist"),
    ],
)
def test_pretrained_unet_explains_what_it_cannot_build_on(settings, message):
    with pytest.raises(UserError, match=message):
        build("pretrained_unet", **settings)
