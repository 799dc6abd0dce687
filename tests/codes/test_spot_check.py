"""Each model's map is compared with the one that its library documents."""

import json
from collections import OrderedDict
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from dragonfly_env import InputError
from dragonfly_env.codes import ImageEncoder

SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


@pytest.fixture
def hf():
    return pytest.importorskip("transformers")


def picture(side):
    return torch.from_numpy(np.random.default_rng(1).random((1, 3, side, side), np.float32))


def read(model, side, **options):
    """What `ImageEncoder` makes of one color frame, which is small enough not to be pooled."""
    options = {"mean": 0, "std": 1, "max_features": 10**6} | options
    encoder = ImageEncoder(model, remove_shared="never", **options).for_scene(color=True)
    return encoder(picture(side).numpy())[0]


def assert_reads(model, side, expected, **options):
    found = read(model, side, **options)
    np.testing.assert_allclose(found, expected.detach().numpy().ravel(), atol=1e-4)


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def patches():
    return nn.Sequential(nn.Conv2d(3, 4, 8, 8), nn.Tanh())


def classifier():
    return nn.Sequential(patches(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 10))


@pytest.mark.parametrize(("side", "before", "after"), [(16, 5, 0), (32, 1, 100), (64, 0, 4)])
def test_patches_are_found_among_other_tokens(side, before, after):
    conv = patches()

    def tokens(x):
        cells = conv(x).flatten(2).mT
        mean = cells.mean(dim=1, keepdim=True)
        return torch.cat([mean.expand(-1, before, -1), cells, mean.expand(-1, after, -1)], dim=1)

    assert_reads(Calling(tokens), side, conv(picture(side)))


def test_channels_are_found_where_there_are_as_many_as_rows():
    conv = patches()
    assert_reads(Calling(lambda x: conv(x).permute(0, 2, 3, 1)), 32, conv(picture(32)))


@pytest.mark.parametrize("wrap", [lambda model: model, nn.DataParallel])
@pytest.mark.slow
def test_a_classifier_gives_its_last_map(wrap):
    model = classifier()
    assert_reads(wrap(model), 32, model[0](picture(32)))
    assert_reads(wrap(model), 32, model[0][0](picture(32)), layer="0.0")
    assert_reads(model.forward, 32, model(picture(32)))


def test_a_vector_that_is_no_classifiers_stays():
    pooled = classifier()[:3]
    assert_reads(pooled, 32, pooled(picture(32)))
    dense = nn.Sequential(patches(), nn.Flatten(), nn.Linear(4 * 8 * 8, 5))
    assert_reads(dense, 64, dense(picture(64)))


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_torchscript_is_read_unless_it_hides_the_map():
    conv = patches()
    assert_reads(torch.jit.script(conv), 32, conv(picture(32)))
    with pytest.raises(InputError, match="script only its backbone"):
        read(torch.jit.script(classifier()), 32)


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (lambda x: x.flip(3), "that follows a spot.*name another layer"),
        (lambda x: x.mT.flatten(2).mT, "that follows a spot"),
        (lambda x: 0 * x.flatten(2).mT, "that follows a spot"),
        (lambda x: nn.functional.dropout(x, 0.1), "two different outputs"),
        (lambda x: x - x.mean(dim=0), "two different outputs"),
        (lambda x: x / 0, "isn't finite"),
        (lambda x: x[:, 9], r"fails on RGB pictures of 64×64 or 224×224 \(IndexError.*size="),
    ],
)
def test_a_model_that_fails_the_check_is_refused(form, message):
    with pytest.raises(InputError, match=message):
        read(nn.Sequential(patches(), Calling(form)), 64)


def test_a_function_is_checked_where_its_output_must_be_a_picture():
    with pytest.raises(InputError, match="that follows a spot"):
        ImageEncoder(np.flipud)(np.zeros((1, 2, 64, 64)))
    dot = np.zeros((1, 3, 8, 8))
    dot[0, 1, 2, 5] = 1
    assert ImageEncoder(lambda picture: picture > 0.99)(dot).argmax() == 64 + 2 * 8 + 5
    colors_first = ImageEncoder(lambda picture: np.stack([picture] * 64))
    scenes = np.random.default_rng(0).random((1, 3, 64, 64))
    np.testing.assert_allclose(colors_first(scenes), ImageEncoder(np.abs)(scenes), atol=1e-4)


@pytest.mark.slow
def test_vit_mae_shows_every_patch_in_order(hf):
    model = hf.ViTMAEModel(hf.ViTMAEConfig(**SMALL, image_size=64))
    unmasked = hf.ViTMAEModel(hf.ViTMAEConfig(**SMALL, image_size=64, mask_ratio=0.0)).eval()
    unmasked.load_state_dict(model.state_dict())
    output = unmasked(picture(64))
    assert_reads(model, 64, output.last_hidden_state[0, 1:][output.ids_restore[0]].T)
    assert model.config.mask_ratio == 0.75


@pytest.mark.slow
def test_the_patches_of_other_transformers_are_found(hf):
    yolos = hf.YolosModel(hf.YolosConfig(**SMALL)).eval()
    assert_reads(yolos, 64, yolos(picture(64)).last_hidden_state[0, 1:-100].T)
    dino = hf.DINOv3ViTModel(hf.DINOv3ViTConfig(**SMALL, num_register_tokens=4)).eval()
    assert_reads(dino, 32, dino(picture(32)).last_hidden_state[0, 5:].T)
    seeing = SMALL | {"image_size": 64, "patch_size": 16}
    clip = hf.CLIPModel(hf.CLIPConfig(text_config=SMALL, vision_config=seeing)).eval()
    assert_reads(clip, 64, clip.vision_model(picture(64)).last_hidden_state[0, 1:].T)
    labeler = hf.ViTForImageClassification(hf.ViTConfig(**seeing)).eval()
    assert_reads(labeler, 64, labeler.vit(picture(64)).last_hidden_state[0, 1:].T)


@pytest.mark.slow
def test_swin_gets_the_size_that_it_was_built_for_and_is_left_whole(hf):
    sizes = {"image_size": 112, "patch_size": 8, "embed_dim": 4}
    model = hf.SwinModel(hf.SwinConfig(**sizes, depths=[1, 2], num_heads=[1, 1])).eval()
    expected = model(picture(112)).last_hidden_state[0].T
    assert read(model, 64).size == 8 * 8**2
    assert_reads(model, 112, expected)


@pytest.mark.slow
def test_hieras_reordered_blocks_are_refused(hf):
    model = hf.HieraModel(hf.HieraConfig(embed_dim=8, depths=[1, 1, 1, 1])).eval()
    with pytest.raises(InputError, match=r"that follows.*name another layer"):
        read(model, 64, layer="encoder.stages.2")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "settings", "seen"),
    [
        ("ViT", {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}, lambda x: 4 * x - 2),
        ("ViT", {"do_normalize": False, "do_rescale": False}, lambda x: 255 * x),
        ("MobileViT", {}, lambda x: x.flip(1)),
        ("EfficientNet", {"include_top": True}, lambda x: (x - 0.5) / 0.5 / 0.5),
        (
            "EfficientNet",
            {"rescale_offset": True, "rescale_factor": 2 / 255, "include_top": False},
            lambda x: (2 * x - 1 - 0.5) / 0.5,
        ),
    ],
)
def test_a_transformers_model_gets_what_its_processor_makes(hf, tmp_path, kind, settings, seen):
    hf.ViTModel(hf.ViTConfig(**SMALL, image_size=64)).save_pretrained(tmp_path)
    model = hf.ViTModel.from_pretrained(tmp_path)
    with pytest.raises(InputError, match="mean= and std="):
        ImageEncoder(model)
    stated = {"image_processor_type": f"{kind}ImageProcessor", **settings}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(stated))
    expected = model(seen(picture(64))).last_hidden_state[0, 1:].T
    assert_reads(model, 64, expected, mean=None, std=None)


def test_a_timm_model_from_a_hub_gets_its_weights_constants_and_not_its_architectures():
    wrapper = nn.Sequential(OrderedDict(timm_model=patches()))
    wrapper.timm_model.pretrained_cfg = {"mean": (0.4,) * 3, "std": (0.2,) * 3}
    stated = {"mean": (0.5,) * 3, "std": (0.5,) * 3}
    wrapper.config = SimpleNamespace(model_type="timm_wrapper", pretrained_cfg=stated)
    assert_reads(wrapper, 32, wrapper(2 * picture(32) - 1), mean=None, std=None)


def test_a_wrapper_gets_the_size_and_constants_of_the_timm_model_inside_it():
    """timm's `features_only` wraps a ViT so, and the ViT takes one size only."""
    inner = nn.Sequential(patches(), nn.LayerNorm(6))
    inner.pretrained_cfg = {"mean": (0.5,) * 3, "std": (0.5,) * 3, "input_size": (3, 48, 48)}
    model = nn.Sequential(inner, Calling(lambda x: [x]))
    assert_reads(model, 48, inner(2 * picture(48) - 1), mean=None, std=None)
    assert read(model, 64).size == 4 * 6**2
