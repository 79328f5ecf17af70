"""Other people's SAEs, as files and as objects, against the codes that their own libraries give."""

import dataclasses
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from conftest import ROOT
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import relcomp
from relcomp.formats.encoder import Origin
from relcomp.formats.open_sae import read_origin, read_sae
from relcomp.formats.other_saes import gemma_scope_origin
from relcomp.formats.saelens import HARMLESS, SAELensConfig, released_scale, saelens_settings

SAVED = ROOT / "tests/data/saes"  # see the README above it
EXPECTED = load_file(SAVED / "expected.safetensors")
X = EXPECTED["rows"]
NAMES = [key.removesuffix(":codes") for key in EXPECTED if key.endswith(":codes")]


def same(source, codes, rebuilt):
    ours = read_sae(source, X.numpy())
    assert codes.any()
    assert_close(ours.encode(X), codes, atol=1e-4, rtol=1e-4)
    assert_close(ours.encode(X[3:4]), codes[3:4], atol=1e-4, rtol=1e-4)
    assert_close(ours.reconstruct(X), rebuilt, atol=1e-4, rtol=1e-4)
    return ours


def built(kind, **settings):
    import sae_lens

    torch.manual_seed(0)
    config = getattr(sae_lens, f"{kind}SAEConfig")(d_in=6, d_sae=20, **settings)
    sae = getattr(sae_lens, f"{kind}SAE")(config).requires_grad_(False)
    for tensor in sae.state_dict().values():
        tensor.add_(0.3 * torch.rand_like(tensor))
    if kind.startswith("MatchingPursuit"):
        sae.W_dec /= sae.W_dec.norm(dim=1, keepdim=True)
    return sae


@pytest.mark.parametrize("name", NAMES)
def test_files_that_other_libraries_wrote(name):
    ours = same(SAVED / name, EXPECTED[f"{name}:codes"], EXPECTED[f"{name}:rebuilt"])
    assert bool(ours.warnings) == (name == "saelens5/checkpoint")


@pytest.mark.parametrize(
    "file",
    ["saelens5/topk/sae_weights.safetensors", "sparsify/topk/cfg.json", "dictionary_learning/topk/ae.pt"],
)
def test_a_file_stands_for_its_folder(file):
    name = file.rpartition("/")[0]
    same(SAVED / file, EXPECTED[f"{name}:codes"], EXPECTED[f"{name}:rebuilt"])


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("Standard", {"normalize_activations": "layer_norm"}),
        ("Standard", {"normalize_activations": "constant_norm_rescale", "apply_b_dec_to_input": False}),
        ("Gated", {}),
        ("JumpReLU", {}),
        ("TopK", {"k": 3, "rescale_acts_by_decoder_norm": True}),
        ("AbsTopK", {"k": 3}),
        ("MatchingPursuit", {}),
        (
            "MatchingPursuit",
            {"apply_b_dec_to_input": False, "stop_on_duplicate_support": False, "max_iterations": 9},
        ),
        ("MatchingPursuitTraining", {"residual_threshold": 2.0}),
        ("StandardTraining", {}),
        ("GatedTraining", {}),
        ("TopKTraining", {"k": 3, "use_sparse_activations": True}),
        ("AbsTopKTraining", {"k": 3}),
        ("JumpReLUTraining", {}),
        ("BatchTopKTraining", {"k": 3}),
        ("MatryoshkaBatchTopKTraining", {"k": 2.5, "matryoshka_widths": [5, 20]}),
    ],
)
def test_saelens_6_as_object_and_as_folder(kind, settings, tmp_path):
    import sae_lens

    sae, folders = built(kind, **settings), [tmp_path / "saved"]
    sae.save_model(folders[0])
    if "Training" in kind:
        folders.append(tmp_path / "inference")
        built(kind, **settings).save_inference_model(folders[1])
    theirs = sae_lens.SAE.load_from_disk(folders[-1])
    for source in (sae, *folders):
        assert not same(source, theirs.encode(X), theirs(X)).warnings


def test_every_saelens_setting_and_architecture_is_accounted_for():
    from sae_lens import registry

    read = set(SAELensConfig.model_fields["architecture"].annotation.__args__)
    classes = [*registry.SAE_CLASS_REGISTRY.items(), *registry.SAE_TRAINING_CLASS_REGISTRY.items()]
    assert {name for name, _ in classes if "transcoder" not in name} - read == {"temporal"}
    settings = {
        field.name for name, (_, config) in classes if name in read for field in dataclasses.fields(config)
    }
    assert settings - HARMLESS - SAELensConfig.model_fields.keys() == set()


@pytest.mark.parametrize("normalisation", ["expected_average_only_in", "covariance_whitening"])
def test_a_checkpoint_is_scaled_as_its_trainer_scaled_it(normalisation, tmp_path):
    from sae_lens.training.activation_scaler import ActivationScaler

    sae, scaler = built("JumpReLUTraining", normalize_activations=normalisation), ActivationScaler()
    estimate = scaler.estimate_whitening if "whitening" in normalisation else scaler.estimate_scaling_factor
    estimate(6, iter([X]), 1)
    sae.save_model(tmp_path)
    assert normalisation in read_sae(sae, X.numpy()).warnings[0]
    if "whitening" in normalisation:
        with pytest.raises(ValueError, match=r"activation_whitening\.safetensors is missing"):
            read_sae(tmp_path, X.numpy())
    else:
        assert normalisation in read_sae(tmp_path, X.numpy()).warnings[0]
    scaler.save(str(tmp_path / "activation_scaler.json"))
    same(tmp_path, sae.encode(scaler(X)), scaler.unscale(sae(scaler(X))))


def test_an_object_for_hook_z_takes_flat_rows_and_still_takes_heads_afterwards():
    sae, heads = built("Standard", reshape_activations="hook_z"), X.view(-1, 2, 3)
    rebuilt = sae(heads)
    same(sae, sae.encode(heads), rebuilt.flatten(1))
    assert sae(heads).equal(rebuilt)


def test_a_training_batchtopk_is_left_as_it_was():
    sae = built("BatchTopKTraining", k=3)
    before = sae.encode(X)
    assert not read_sae(sae, X.numpy()).encode(X).equal(before)
    assert sae.encode(X).equal(before) and sae.training


def test_a_tuple_of_values_and_indices_is_decoded_as_sparsify_does():
    W_dec, b_dec = torch.eye(6), torch.zeros(6)
    sae = SimpleNamespace(
        W_dec=W_dec,
        encode=lambda x: x.topk(2),
        decode=lambda values, indices: (values[..., None] * W_dec[indices]).sum(1) + b_dec,
    )
    kept = X * (X.topk(2).values[:, 1:] <= X)
    same(sae, kept, kept)


@pytest.mark.parametrize("second_release", [False, True])
def test_gemma_scope_as_saelens_loads_it(second_release, tmp_path, monkeypatch):
    import sae_lens
    from sae_lens.loading import pretrained_sae_loaders as loaders

    weights = built("JumpReLU").state_dict()
    monkeypatch.setattr(
        loaders, "hf_hub_download", lambda repo_id, filename, **_: tmp_path / filename.split("/")[-1]
    )
    if second_release:
        save_file({name.lower(): tensor for name, tensor in weights.items()}, tmp_path / "params.safetensors")
        (tmp_path / "config.json").write_text('{"architecture": "jump_relu", "model_name": "gemma-3-270m"}')
        monkeypatch.setattr(loaders, "get_safetensors_tensor_shapes", lambda *_: {"w_enc": [6, 20]})
        config, state, _ = loaders.gemma_3_sae_huggingface_loader("mock", "resid_post/layer_0")
    else:
        np.savez(tmp_path / "params.npz", **{name: tensor.numpy() for name, tensor in weights.items()})
        config, state, _ = loaders.gemma_2_sae_huggingface_loader(
            "mock-2b-res", "layer_0", cfg_overrides={"d_in": 6, "d_sae": 20}
        )
    theirs = sae_lens.SAE.from_dict(loaders.handle_config_defaulting(config)).requires_grad_(False)
    theirs.load_state_dict(state)
    same(tmp_path, theirs.encode(X), theirs(X))


@pytest.mark.parametrize(
    ("name", "settings", "weights", "cause"),
    [
        ("saelens5/tanh", {"architecture": "temporal"}, {}, "architecture is 'temporal'"),
        ("saelens5/tanh", {"architecture": "transcoder", "d_out": 6}, {}, "architecture is 'transcoder'"),
        ("saelens5/tanh", {"activation_fn_str": "gelu"}, {}, "is 'gelu'"),
        ("saelens5/tanh", {"normalize_activations": "rms"}, {}, "normalize_activations is 'rms'"),
        ("saelens5/tanh", {"reshape_activations": "patches"}, {}, "reshape_activations is 'patches'"),
        ("saelens5/tanh", {"metadata": "gpt2"}, {}, "metadata is not a table"),
        ("saelens5/tanh", {"input_clip": 3}, {}, "setting input_clip"),
        (
            "saelens5/topk",
            {"activation_fn_kwargs": {"k": 3, "signed": True}},
            {},
            "activation_fn_kwargs.signed",
        ),
        ("saelens5/topk", {"activation_fn_kwargs": {"k": 99}}, {}, "its k is 99"),
        ("saelens5/tanh", {"finetuning_scaling_factor": True}, {}, "no finetuning_scaling_factor"),
        ("saelens5/tanh", {}, {"W_skip": torch.eye(6)}, "it has W_skip"),
        ("saelens5/tanh", {}, {"b_enc": torch.ones(1)}, "b_enc has the shape"),
        ("saelens5/tanh", {}, {"b_dec": torch.full((6,), torch.nan)}, "b_dec holds NaN"),
        (
            "saelens5/tanh",
            {"architecture": "batchtopk"},
            {"topk_threshold": torch.tensor(0.0)},
            "no threshold yet",
        ),
        ("sparsify/topk", {"transcode": True}, {}, "transcode is True"),
        ("sparsify/topk", {"skip_connection": True}, {}, "skip_connection is True"),
    ],
)
def test_what_we_cannot_apply_is_refused_by_name(name, settings, weights, cause, tmp_path):
    folder = shutil.copytree(SAVED / name, tmp_path / "sae")
    (folder / "cfg.json").write_text(json.dumps(json.loads((folder / "cfg.json").read_text()) | settings))
    (file,) = folder.glob("sae*.safetensors")
    save_file(load_file(SAVED / name / file.name) | weights, file)
    with pytest.raises(ValueError, match=cause):
        read_sae(folder, X.numpy())


@pytest.mark.parametrize("name", ["saelens5/tanh", "sparsify/topk", "dictionary_learning/topk"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_file_cut_short_gets_one_line(name, share, tmp_path):
    for file in (SAVED / name).iterdir():
        folder, data = shutil.copytree(SAVED / name, tmp_path / file.name), file.read_bytes()
        (folder / file.name).write_bytes(data[: int(share * len(data))])
        with pytest.raises(ValueError, match=r"\Acan't read an SAE from .*\Z"):
            read_sae(folder, X.numpy())


def test_an_early_checkpoint_of_dictionary_learning_takes_k_from_its_settings(tmp_path):
    name = "dictionary_learning/topk"
    folder = shutil.copytree(SAVED / name, tmp_path / "sae")
    saved = torch.load(folder / "ae.pt", weights_only=True)
    del saved["k"], saved["threshold"]
    (folder / "checkpoints").mkdir()
    torch.save(saved, folder / "checkpoints/ae_10.pt")
    same(folder / "checkpoints/ae_10.pt", EXPECTED[f"{name}:codes"], EXPECTED[f"{name}:rebuilt"])


def test_an_npz_file_of_something_else_is_refused(tmp_path):
    np.savez(tmp_path / "codes.npz", format="csr", data=np.ones(3))
    with pytest.raises(ValueError, match="it has no W_enc"):
        read_sae(tmp_path / "codes.npz", X.numpy())


def test_a_folder_of_saes_names_one():
    with pytest.raises(ValueError, match=r"did you mean .*groupmax"):
        read_sae(SAVED / "sparsify", X.numpy())


def test_dropout_does_not_lower_the_audits_f1():
    class Perfect(torch.nn.Sequential):
        encode = torch.nn.Sequential.forward

    rng = np.random.default_rng(0)
    a, b = rng.integers([[4], [3]], size=(2, 400))
    x = np.eye(12)[3 * a + b] + 0.01 * rng.normal(size=(400, 12))
    sae = Perfect(torch.nn.Threshold(0.5, 0), torch.nn.Dropout(0.5))
    assert relcomp.audit(x, {"a": a, "b": b}, ["a", "b"], sae=sae)["best_f1"]["joint"] == 1


def test_saelens_says_where_an_sae_belongs_as_object_and_as_folder(tmp_path):
    from sae_lens.saes.sae import SAEMetadata

    said = SAEMetadata(model_name="gpt2-small", hook_name="blocks.7.hook_resid_pre", prepend_bos=True)
    sae = built("Standard", metadata=said)
    sae.save_model(tmp_path)
    for source in (sae, tmp_path):
        assert read_sae(source, X.numpy()).origin == Origin("gpt2-small", said.hook_name, "resid", 6, True)
    assert read_origin(built("Standard")) == Origin()
    assert read_origin(SAVED / "saelens5/final") == Origin(
        "none", "blocks.0.hook_resid_post", "resid", 0, False
    )


def changed(name, folder, **settings):
    """A copy of a saved SAE in `folder`, with other settings."""
    shutil.copytree(SAVED / name, folder)
    (file,) = folder.glob("*.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))
    return folder


@pytest.mark.parametrize(
    ("folder", "place"),
    [
        ("layers.3", ("resid", 3)),
        ("h.3.mlp/seed1", ("mlp_out", 3)),
        ("layers.3.self_attn", ("attn_out", 3)),
        ("layers.3.mlp.up_proj", ("other", 3)),
        ("embed_tokens", ("resid", -1)),
        ("my-sae", (None, None)),
    ],
)
def test_sparsify_says_where_an_sae_belongs(folder, place, tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text('{"model": "EleutherAI/pythia-70m", "hookpoints": []}')
    monkeypatch.chdir(changed("sparsify/topk", tmp_path / folder))
    origin = read_origin(".")
    assert (origin.model, origin.site, origin.layer) == ("EleutherAI/pythia-70m", *place)


@pytest.mark.parametrize(
    ("module", "io", "place"),
    [
        ("resid_post_layer_3", "out", ("resid", 3)),
        ("resid_post_layer_3", "in", ("resid", 2)),
        ("blocks.3.hook_resid_pre", "out", ("resid", 2)),
        ("mlp_out_layer_3", "out", ("mlp_out", 3)),
        ("mlp_out_layer_3", "in", ("other", 3)),
        (None, "out", (None, 3)),
    ],
)
def test_dictionary_learning_says_where_an_sae_belongs(module, io, place, tmp_path):
    trainer = {"lm_name": "gpt2", "layer": 3, "submodule_name": module}
    folder = changed("dictionary_learning/gated", tmp_path / "sae", trainer=trainer, buffer={"io": io})
    assert read_sae(folder, X.numpy()).origin == Origin("gpt2", module, *place)


@pytest.fixture(scope="module")
def releases():
    """SAELens's list of releases."""
    import importlib.resources

    import yaml

    text = (importlib.resources.files("sae_lens") / "pretrained_saes.yaml").read_text()
    return yaml.load(text, yaml.CSafeLoader)


def test_gemma_scopes_paths_are_read_as_saelens_reads_them(releases, monkeypatch):
    from huggingface_hub.errors import EntryNotFoundError
    from sae_lens.loading import pretrained_sae_loaders as loaders

    def no_config(*_, **__):
        raise EntryNotFoundError("no config.json")

    monkeypatch.setattr(loaders, "hf_hub_download", no_config)
    monkeypatch.setattr(
        loaders, "get_safetensors_tensor_shapes", lambda *_: {"w_enc": [6, 9], "w_dec": [9, 6]}
    )
    ours = [release for release in releases.values() if release["repo_id"].startswith("google/gemma-scope")]
    assert len(ours) > 50
    for release, sae in [(release, release["saes"][at]) for release in ours for at in (0, -1)]:
        repo, path = release["repo_id"], Path("/", release["repo_id"], sae["path"], "params.npz")
        theirs = loaders.NAMED_PRETRAINED_SAE_CONFIG_GETTERS[release["conversion_func"]](
            repo, sae["path"], "cpu"
        )
        if "transcoder" in theirs["architecture"]:
            with pytest.raises(ValueError, match="it is a transcoder"):
                gemma_scope_origin(path)
        else:
            origin = gemma_scope_origin(path)
            assert (origin.hook, origin.start_token) == (theirs["hook_name"], theirs["prepend_bos"])
            assert origin.model == "google/" + theirs["model_name"].removeprefix("google/")


def test_gemma_scopes_config_says_where_an_sae_belongs(tmp_path):
    save_file(
        {name.lower(): w for name, w in built("JumpReLU").state_dict().items()},
        tmp_path / "params.safetensors",
    )
    hook = "model.layers.12.self_attn.o_proj.input"
    (tmp_path / "config.json").write_text(
        json.dumps({"model_name": "gemma-3-1b-pt", "hf_hook_point_in": hook})
    )
    assert read_sae(tmp_path, X.numpy()).origin == Origin("gemma-3-1b-pt", hook, "attn_z", 12, True)


def test_what_the_list_of_releases_adds_to_saelens_folders_is_applied(releases, tmp_path):
    (tmp_path / "cfg.json").write_text('{"d_in": 6}')
    scales = 0
    for release in [release for release in releases.values() if not release.get("conversion_func")]:
        for sae in release["saes"]:
            scale = released_scale(Path(sae["path"])) or 0
            assert scale == pytest.approx(sae.get("norm_scaling_factor", 0), rel=1e-5)
            scales += scale > 0
        folder = tmp_path / release["repo_id"] / sae["path"]
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(tmp_path / "cfg.json", folder)
        overrides = release.get("config_overrides") or {}
        overrides.pop("dataset_path", None)
        assert saelens_settings(folder) == {"d_in": 6} | overrides
    assert scales == 13


def test_a_published_sae_gets_the_scale_that_saelens_folds_in(tmp_path):
    sae = built("Standard", normalize_activations="expected_average_only_in")
    folder = tmp_path / "gemma_2b_blocks.12.hook_resid_post_16384"
    sae.save_model(folder)
    sae.fold_activation_norm_scaling_factor(0.21381938399317255)
    assert not same(folder, sae.encode(X), sae(X)).warnings
    sae.save_model(folder)  # with the scale folded in, which must not be applied twice
    same(folder, sae.encode(X), sae(X))


def test_an_sae_for_a_centred_stream_is_given_centred_rows(tmp_path):
    centring = {"center_writing_weights": True}
    folder = changed("saelens5/tanh", tmp_path / "sae", model_from_pretrained_kwargs=centring)
    plain, mean = read_sae(SAVED / "saelens5/tanh", X.numpy()), X.mean(1, keepdim=True)
    same(folder, plain.encode(X - mean), plain.reconstruct(X - mean) + mean)


def test_a_transcoder_is_refused_whatever_wrote_it(tmp_path):
    from sae_lens import Transcoder, TranscoderConfig

    gemma = tmp_path / "models--google--gemma-scope-2b-pt-transcoders/snapshots/0a/layer_3/width_16k/l0_5"
    gemma.mkdir(parents=True)
    np.savez(gemma / "params.npz", **built("JumpReLU").state_dict())
    for source in (
        gemma,
        Transcoder(TranscoderConfig(d_in=6, d_sae=20, d_out=6, apply_b_dec_to_input=False)),
        changed("sparsify/topk", tmp_path / "sparsify", transcode=True),
        changed("dictionary_learning/gated", tmp_path / "io", buffer={"io": "in_to_out"}),
        changed(
            "dictionary_learning/gated", tmp_path / "class", trainer={"trainer_class": "TranscoderTrainer"}
        ),
    ):
        with pytest.raises(ValueError, match="it is a transcoder"):
            read_sae(source, X.numpy())


@pytest.mark.parametrize("factor", [None, 4.0])
def test_dictionary_learnings_backup_is_read_with_its_scale(factor, tmp_path):
    name, scale = "dictionary_learning/batchtopk", factor or 1
    state = torch.load(SAVED / name / "ae.pt", weights_only=True)
    unfolded = {key: state[key] / scale for key in ("encoder.bias", "b_dec", "threshold")}
    config = json.loads((SAVED / name / "config.json").read_text())["trainer"]
    backup = {"step": 9, "ae": state | unfolded, "optimizer": {}, "config": config, "norm_factor": factor}
    torch.save(backup, tmp_path / "ae.pt")
    same(tmp_path, EXPECTED[f"{name}:codes"] / scale, EXPECTED[f"{name}:rebuilt"])
