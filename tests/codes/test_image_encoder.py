import pickle
from collections import OrderedDict
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from agents.representations import represent
from dragonfly_env import InputError
from dragonfly_env.codes import ImageEncoder, motion
from dragonfly_env.wrappers import SceneObservation

SCENES = np.random.default_rng(0).random((3, 4, 8, 8), np.float32)
FRAMES = torch.from_numpy(SCENES.reshape(12, 1, 8, 8))
squared = ImageEncoder(np.square)


def plain(model, **options):
    return ImageEncoder(model, remove_shared="never", **options)


class Returning(nn.Module):
    """Returns `form(x)`, and keeps `x`."""

    def __init__(self, form=lambda x: x, **attributes):
        super().__init__()
        self.form = form
        vars(self).update(attributes)

    def forward(self, x):
        self.seen = x
        return self.form(x)


def tokens(x):
    """A class token, and then a token for each pixel."""
    return torch.cat([torch.full((len(x), 1, 3), 9.0), x.flatten(2).mT], dim=1)


class Output(OrderedDict):
    """As transformers' outputs are: a mapping whose keys are attributes too."""

    last_hidden_state = property(lambda self: self["last_hidden_state"])


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x,
        lambda x: x.permute(0, 2, 3, 1),
        tokens,
        lambda x: x.flatten(2).mT,
        lambda x: [2 * x, x],
        lambda x: {"map": x, "pooled": x.mean((2, 3))},
        lambda x: Output(last_hidden_state=x, pooler_output=x.mean((2, 3), keepdim=True)),
    ],
)
def test_each_usual_form_of_output_gives_the_same_map(form):
    expected = SCENES[:, :, np.newaxis].repeat(3, axis=2).reshape(3, -1)
    np.testing.assert_array_equal(plain(Returning(form), mean=0, std=1)(SCENES), expected)


def test_a_function_gets_one_picture_in_gray_or_in_color():
    np.testing.assert_array_equal(plain(np.ravel)(SCENES), SCENES.reshape(3, -1))
    np.testing.assert_array_equal(plain(np.transpose)(SCENES), SCENES.swapaxes(2, 3).reshape(3, -1))
    colored = np.random.default_rng(1).random((2, 6, 8, 8), np.float32)
    green = plain(lambda picture: picture[..., 1]).for_scene(color=True)
    np.testing.assert_array_equal(green(colored), colored[:, [1, 4]].reshape(2, -1))
    gray = 0.299 * colored[:, ::3] + 0.587 * colored[:, 1::3] + 0.114 * colored[:, 2::3]
    found = plain(np.ravel, rgb=False).for_scene(color=True)(colored)
    np.testing.assert_allclose(found, gray.reshape(2, -1), atol=1e-6)


def test_a_module_gets_the_pictures_that_it_states():
    model = Returning()
    plain(model)(SCENES)
    torch.testing.assert_close(model.seen[-1, 2], (FRAMES[-1, 0] - 0.406) / 0.225)
    stated = {"mean": (0.5,) * 3, "std": (0.25,) * 3, "input_size": (3, 4, 4)}
    model = Returning(pretrained_cfg=stated | {"fixed_input_size": True})
    plain(model)(SCENES)
    halved = nn.functional.avg_pool2d(FRAMES, 2)
    torch.testing.assert_close(model.seen[-1, 0], (halved[-1, 0] - 0.5) / 0.25)
    model = Returning(config=SimpleNamespace(patch_size=7))
    plain(model)(SCENES)
    assert model.seen.shape[1:] == (3, 14, 14)


def test_a_layer_is_read_in_evaluation_mode_and_the_module_is_left_as_it_was():
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Dropout(), nn.Linear(99, 1)).double()
    found = plain(model, layer="1", mean=0, std=1)(SCENES)
    np.testing.assert_allclose(found, model[0](FRAMES.double()).detach().reshape(3, -1), atol=1e-6)
    assert model[1].training
    assert not model[1]._forward_hooks


def test_a_timm_model_gives_its_map_and_a_method_can_be_named():
    model = Returning(lambda x: x.mean((2, 3)), forward_features=lambda x: x)
    assert plain(model)(SCENES).shape == (3, 4 * 3 * 64)
    assert plain(model.forward)(SCENES).shape == (3, 4 * 3)


@pytest.mark.parametrize("frames", [3, 4])
def test_what_the_frames_share_is_removed_after_or_before(frames):
    scenes = SCENES[:, :frames]
    moving = scenes**2 - np.median(scenes**2, axis=1, keepdims=True)
    places = motion.attend(motion.normalize(moving[:, :, np.newaxis] ** 2))
    np.testing.assert_allclose(squared(scenes), motion.pool(places, 8), atol=1e-6)
    vectors = ImageEncoder(lambda picture: picture.ravel() ** 2)(scenes)
    np.testing.assert_allclose(vectors, moving.reshape(3, -1), atol=1e-6)
    before = ImageEncoder(np.ravel, remove_shared="before")(scenes).reshape(scenes.shape)
    np.testing.assert_allclose(before, (0.5 + motion.remove_shared(scenes)).clip(0, 1))


def test_a_large_map_is_cut_down_and_keeps_position():
    scene = np.zeros((1, 2, 32, 32), np.float32)
    scene[0, 0, 2, 29] = scene[0, 1, 18, 5] = 1
    features = plain(lambda p: p[..., None] * np.arange(100), max_features=256)(scene)
    strength = np.linalg.norm(features.reshape(2, 8, 16), axis=1)
    assert strength.argmax(axis=1).tolist() == [3, 8]


def test_a_frame_is_encoded_once_until_a_function_changes():
    seen, weight = [], [1]
    encoder = plain(lambda picture: seen.append(1) or weight[0] * picture)
    encoder(SCENES[:1])
    seen.clear()  # The model has been checked by now.
    encoder(SCENES)
    again = encoder(SCENES[:, ::-1])
    assert len(seen) == 8 + 2  # Each call tries one picture.
    np.testing.assert_array_equal(again, SCENES[:, ::-1].reshape(3, -1))
    weight[0] = 2
    np.testing.assert_array_equal(encoder(SCENES), 2 * SCENES.reshape(3, -1))


CHANGES = {
    "a step": lambda model: model[0].weight.mul_(2),
    "one weight": lambda model: model[0].weight[1, 0, 1, 1].add_(1),
    "through data": lambda model: model[0].weight.data.mul_(2),
    "a statistic": lambda model: model[1].running_mean.add_(1),
    "a new layer": lambda model: model.add_module("0", nn.Conv2d(1, 4, 3, padding=1)),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=list(CHANGES))
def test_features_follow_a_modules_weights(change):
    model = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4)).eval()
    encoder = plain(model, mean=0, std=1)
    encoder(SCENES)
    with torch.no_grad():
        change(model)
        np.testing.assert_allclose(encoder(SCENES), model(FRAMES).reshape(3, -1), atol=1e-5)


def test_an_env_shows_the_features_of_the_present_weights(make_env):
    model = nn.Conv2d(1, 2, 8, 8, bias=False)
    env = SceneObservation(make_env(preview=2), encoder=plain(model))
    before, _ = env.reset(seed=0)
    model.weight.data *= -2
    np.testing.assert_allclose(env.reset(seed=0)[0], -2 * before, atol=1e-5)


def test_the_commands_give_it_the_scene(make_env, tmp_path, monkeypatch):
    source = "import numpy, dragonfly_env.codes as c\nencoder = c.ImageEncoder(numpy.square)"
    (tmp_path / "squaring.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    coded, scene = (represent(make_env(preview=2), name) for name in ("squaring:encoder", "scene"))
    copied = pickle.loads(pickle.dumps(squared))
    np.testing.assert_allclose(coded.reset()[0], copied(scene.reset()[0][None])[0], atol=1e-6)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (nn.ReLU, {}, "must be a function"),
        (np.ravel, {"layer": "a"}, "is not one"),
        (nn.Sequential(nn.ReLU()), {"layer": "a"}, "top layers are 0"),
        (Returning(_modules={"idle": nn.ReLU()}), {"layer": "idle"}, "never runs"),
        (Returning(str), {}, "no tensor"),
        (np.diff, {}, r"\(8, 7\) is not a vector, or a feature map"),
        (np.sum, {}, "a vector, or"),
        (np.ravel, {"std": 0}, "above 0"),
        (np.ravel, {"mean": (1, 2)}, "one number or three"),
        (np.ravel, {"remove_shared": True}, "after"),
    ],
)
def test_what_cannot_work_is_refused(model, options, message):
    with pytest.raises(InputError, match=message):
        ImageEncoder(model, **options)(SCENES)
