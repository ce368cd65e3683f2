"""Loading a file with the names and shapes of TransNeXt's `classification/transnext.py`."""

import pytest
import safetensors.torch
import torch
from torch.nn import functional as F

from shoalrt.errors import InputError
from shoalrt_export.networks import build
from shoalrt_export.networks.transnext_checkpoint import load_transnext


def published(config):
    """Random weights, laid out as that project's `state_dict` is."""
    weights, others, inputs = {}, {}, 3
    sizes = zip(config.encoder_widths, config.encoder_depths, config.encoder_heads, strict=True)
    for stage, (c, depth, heads) in enumerate(sizes, 1):
        kernel, hidden = 7 if stage == 1 else 3, int(2 * c * (8 if stage <= 2 else 4) / 3)
        weights[f"patch_embed{stage}.proj"] = c, inputs, kernel, kernel
        weights[f"patch_embed{stage}.norm"] = weights[f"norm{stage}"] = (c,)
        layers = {
            "norm1": (c,),
            "attn.proj": (c, c),
            "attn.cpb_fc1": (512, 2),
            "attn.cpb_fc2": (heads, 512),
            "norm2": (c,),
            "mlp.fc1": (2 * hidden, c),
            "mlp.dwconv.dwconv": (hidden, 1, 3, 3),
            "mlp.fc2": (c, hidden),
        }
        bare = {"temperature": (heads, 1, 1), "query_embedding": (heads, 1, c // heads)}
        if stage == 4:
            layers["attn.qkv"] = 3 * c, c
        else:
            layers |= {"attn.q": (c, c), "attn.kv": (2 * c, c)}
            layers |= {"attn.sr": (c, c, 1, 1), "attn.norm": (c,)}
            bare["relative_pos_bias_local"] = heads, 9
            bare["learnable_tokens"] = heads, c // heads, 9
            bare["learnable_bias"] = heads, 1, 9
        for block in range(depth):
            weights |= {f"block{stage}.{block}.{name}": shape for name, shape in layers.items()}
            others |= {f"block{stage}.{block}.attn.{name}": shape for name, shape in bare.items()}
        inputs = c
    weights["head"] = 1000, inputs
    for name, shape in weights.items():
        others |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return {name: torch.randn(shape) for name, shape in others.items()}


@pytest.fixture
def saved(tmp_path):
    def save(content):
        torch.save(content, tmp_path / "transnext.pth")
        return tmp_path / "transnext.pth"

    return save


def test_the_report_accounts_for_every_tensor(small_dmsnet, saved):
    network = small_dmsnet()
    before = {name: weight.clone() for name, weight in network.named_parameters()}
    report = load_transnext(network, saved(published(network.config)))
    changed = {name for name, now in network.named_parameters() if not now.equal(before[name])}
    assert set(report.loaded) == changed
    assert set(report.random) == before.keys() - changed
    assert report.unused == ("head.weight", "head.bias")
    new = {name.split(".", 5)[-1] for name in report.random if name.startswith("encoder.")}
    added = "alpha", "beta", "norm.weight", "norm.bias", "attention.conv.weight"
    assert new == {f"mixer.{name}" for name in added}
    assert "2 in the file were unused. 25 in the encoder" in str(report)


def test_without_cdglu_every_value_of_the_encoder_comes_from_the_file(small_dmsnet, saved):
    network = small_dmsnet(cdglu=False)
    file = published(network.config)
    load_transnext(network, saved(file))
    ours = torch.cat([weight.flatten() for weight in network.encoder.parameters()])
    theirs = torch.cat([value.flatten() for key, value in file.items() if "head" not in key])
    assert ours.sort().values.equal(theirs.sort().values)


def test_layers_of_one_shape_are_not_mixed_up(small_dmsnet, saved):
    network = small_dmsnet()
    file = published(network.config)
    load_transnext(network, saved(file))
    pairs = {
        "patch_embed3.norm.weight": "patch_norm.weight",
        "norm3.weight": "norm.weight",
        "block3.0.norm1.weight": "blocks.0.attention_norm.weight",
        "block3.1.norm2.weight": "blocks.1.mixer_norm.weight",
        "block3.1.attn.norm.weight": "blocks.1.attention.pooled_norm.weight",
        "block3.1.attn.q.weight": "blocks.1.attention.query.weight",
        "block3.1.attn.sr.weight": "blocks.1.attention.before_pool.weight",
        "block3.1.attn.proj.weight": "blocks.1.attention.project.weight",
        "block3.1.attn.relative_pos_bias_local": "blocks.1.attention.window_bias",
        "block3.1.attn.learnable_bias": "blocks.1.attention.window_token_bias",
    }
    for theirs, ours in pairs.items():
        assert network.encoder.stages[2].get_parameter(ours).equal(file[theirs].squeeze())


def test_joined_layers_are_split_in_order(small_dmsnet, saved):
    network = small_dmsnet()
    file, block, x = published(network.config), network.encoder.stages[3].blocks[0], torch.randn(24)
    load_transnext(network, saved(file))
    for name, parts in {
        "attn.qkv": [block.attention.query(x), block.attention.key_value(x)],
        "mlp.fc1": [block.mixer.signal(x[:, None, None]).flatten(), block.mixer.gate(x)],
    }.items():
        expected = F.linear(x, file[f"block4.0.{name}.weight"], file[f"block4.0.{name}.bias"])
        torch.testing.assert_close(torch.cat(parts), expected)


@pytest.mark.parametrize("form", ["safetensors", "model", "segmenter"])
def test_other_forms_of_the_file(small_dmsnet, saved, tmp_path, form):
    network = small_dmsnet()
    file = published(network.config)
    if form == "safetensors":
        safetensors.torch.save_file(file, path := tmp_path / "weights")
    elif form == "model":
        path = saved({"model": file, "epoch": 299})
    else:
        path = saved({"state_dict": {f"backbone.{key}": value for key, value in file.items()}})
    load_transnext(network, path)
    assert network.encoder.stages[0].patches.weight.equal(file["patch_embed1.proj.weight"])


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (None, "has no tensor norm4.bias"),
        (torch.zeros(7), r"norm4.bias is \[7\], not \[24\]"),
        (torch.full((24,), torch.nan), "norm4.bias has values that are not finite"),
    ],
)
def test_a_file_that_does_not_fit_changes_nothing(small_dmsnet, saved, tensor, message):
    network = small_dmsnet()
    before = {name: value.clone() for name, value in network.state_dict().items()}
    with pytest.raises(InputError, match=message):
        load_transnext(network, saved(published(network.config) | {"norm4.bias": tensor}))
    assert all(value.equal(before[name]) for name, value in network.state_dict().items())


@pytest.mark.parametrize("content", [b"", b"<html>", b"PK\3\4cut short", b"\xff" * 8 + b"{}"])
def test_a_damaged_file_is_refused(small_dmsnet, tmp_path, content):
    (path := tmp_path / "weights.pth").write_bytes(content)
    with pytest.raises(InputError, match=r"weights\.pth: damaged"):
        load_transnext(small_dmsnet(), path)


def test_code_in_a_file_is_not_run(small_dmsnet, saved, capsys):
    class Talker:
        def __reduce__(self):
            return print, ("unpickled",)

    with pytest.raises(InputError, match="holds more than tensors"):
        load_transnext(small_dmsnet(), saved({"model": Talker()}))
    assert capsys.readouterr().out == ""


def test_other_mistakes_are_named(small_dmsnet, saved, tmp_path):
    with pytest.raises(InputError, match=r"absent\.pth: No such file"):
        load_transnext(small_dmsnet(), tmp_path / "absent.pth")
    with pytest.raises(InputError, match="holds a list, not named tensors"):
        load_transnext(small_dmsnet(), saved([torch.zeros(1)]))
    with pytest.raises(InputError, match="fit dmsnet, not hybrid"):
        load_transnext(build("hybrid", back_end=(8,)), saved({}))
