"""`accelerate` on transformers' own models, against the same models left alone."""

import copy
import inspect
import pickle
import sys
import types

import pytest
import torch
from features import COPIES
from tiny_models import (
    MODEL_TYPES,
    VOCABULARY,
    assert_same,
    batch,
    errors,
    gradients,
    step,
    tiny,
    transformers,
)

import miopy
from miopy.torch import accelerate, report

each_type = pytest.mark.parametrize("model_type", MODEL_TYPES)


def pair(*args, **kwargs):
    ours = tiny(*args, **kwargs)
    accelerate(ours)
    return ours, tiny(*args, **kwargs)


def backward_nodes(model):
    waiting, seen = [model(**batch()).loss.grad_fn], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
    return seen


def kept_for_the_backward(model):
    """Each saved tensor's shape, read from the graph, since a hook would change what is kept."""
    saved = []
    for node in backward_nodes(model):
        saved += [getattr(node, name) for name in dir(node) if name.startswith("_saved_")]
        saved += getattr(node, "saved_tensors", ())
    return [tuple(each.shape) for each in saved if torch.is_tensor(each)]


@each_type
def test_loss_and_gradients_stay_the_same(model_type, device):
    ours, theirs = pair(model_type, device)
    with report() as calls:
        assert_same(step(ours), step(theirs))
    rope = "rms_norm_rope" if model_type in ("qwen3", "gemma3_text") else "rope"
    gate = "geglu" if "gemma" in model_type else "swiglu"
    expected = {f"{rope}_backward": 4, gate: 2, "add_rms_norm_backward": 4}
    assert {name: calls.served[name] for name in expected} == expected
    assert calls.served["linear_cross_entropy"] == 1
    assert_same(ours.state_dict(), theirs.state_dict())


@each_type
def test_generation_and_evaluation_stay_the_same(model_type, device):
    prompt = batch(device)["input_ids"][:, :6]
    options = {"max_new_tokens": 3, "do_sample": False, "return_dict_in_generate": True}
    results = []
    for model in pair(model_type, device):
        made = model.eval().generate(prompt, output_logits=True, **options)
        with torch.no_grad():
            evaluated = model(**batch(device))
        results.append((made.sequences, made.logits, evaluated.loss, evaluated.logits))
    assert_same(*results)


@pytest.mark.parametrize(
    ("model_type", "dtype", "autocast"),
    [
        ("qwen3", torch.bfloat16, False),
        ("llama", torch.bfloat16, True),
        pytest.param("gemma3_text", torch.float16, True, marks=pytest.mark.full),
        pytest.param("gemma2", torch.bfloat16, False, marks=pytest.mark.full),
        pytest.param("phi3", torch.bfloat16, True, marks=pytest.mark.full),
    ],
)
def test_16_bits_are_no_further_from_float32_than_before(model_type, dtype, autocast, device):
    def in_16_bits(model):
        model = model if autocast else model.to(dtype)
        return step(model, torch.autocast(device, dtype, enabled=autocast)(model.__call__))

    exact = step(tiny(model_type, device))
    ours, theirs = map(in_16_bits, pair(model_type, device))
    assert {n: t.dtype for n, t in ours.items()} == {n: t.dtype for n, t in theirs.items()}
    assert sum(errors(ours, exact).values()) < 1.1 * sum(errors(theirs, exact).values())


@pytest.mark.parametrize(
    "given",
    [
        {"num_items_in_batch": 37},
        {"num_items_in_batch": torch.tensor(37)},
        {"shift_labels": batch(seed=1)["labels"]},
        {"labels": batch()["input_ids"], "ignore_index": int(batch()["input_ids"][0, 3])},
        {"logits_to_keep": 4, "labels": batch()["labels"][:, -4:]},
        {"attention_mask": None, "use_cache": False},
    ],
    ids=lambda given: next(iter(given)),
)
def test_the_loss_heeds_its_arguments(given):
    assert_same(*(step(model, **given) for model in pair()))


@pytest.mark.parametrize("count", [None, 0])
@pytest.mark.parametrize("logits", [False, True])
def test_a_batch_with_no_label_leaves_the_gradients_at_zero(count, logits):
    ours, theirs = pair()
    accelerate(ours, logits=logits)
    given = {"labels": torch.full((2, 12), -100), "num_items_in_batch": count}
    torch.testing.assert_close(step(ours, **given), step(theirs, **given), equal_nan=True)
    assert not ours.lm_head.weight.grad.any()


def test_outputs_keep_their_places():
    ids, mask, labels = batch().values()
    ours, theirs = pair(attn_implementation="eager")
    asked = {"labels": labels, "output_hidden_states": True, "output_attentions": True}
    for as_dict in (True, False):
        a, b = (model(ids, mask, return_dict=as_dict, **asked) for model in (ours, theirs))
        assert (type(a), len(a)) == (type(b), len(b))
        assert_same((a[0], *a[3:]), (b[0], *b[3:]))
        assert a[2].get_seq_length() == 12


def test_no_logits_and_no_gated_product_are_kept():
    ours, theirs = map(kept_for_the_backward, pair())
    assert (24, VOCABULARY) in theirs
    assert not [shape for shape in ours if shape[-1:] == (VOCABULARY,) and len(shape) > 1]
    assert sum(shape in ((2, 12, 96), (24, 96)) for shape in ours) == 2 * 2


def test_packed_heads_are_split_and_not_sliced():
    ours, theirs = ({node.name() for node in backward_nodes(each)} for each in pair("phi3"))
    assert "SliceBackward0" in theirs - ours


@pytest.mark.parametrize(
    "use",
    [
        lambda logits: logits[..., :-1, :],
        lambda logits: logits.shape,
        lambda logits: logits / 2,
        lambda logits: torch.softmax(logits, -1),
        lambda logits: torch.nn.functional.log_softmax(logits, -1),
    ],
)
def test_a_use_of_the_logits_names_the_switch(use):
    with pytest.raises(miopy.MiopyError, match=r"accelerate\(model, logits=True\)"):
        use(pair()[0](**batch()).logits)


def test_the_switch_gives_logits_with_a_gradient():
    def with_penalty(model):
        def call(**given):
            output = model(**given)
            return types.SimpleNamespace(loss=output.loss + output.logits.square().mean())

        return step(model, call)

    ours, theirs = pair("gemma2")
    accelerate(ours, logits=True)
    assert_same(with_penalty(ours), with_penalty(theirs))


def test_a_loss_function_that_is_set_later_is_used():
    models = pair()
    for model in models:
        model.loss_function = lambda logits, **_: logits.square().mean()
    assert_same(*map(step, models))
    assert "loss_function" in accelerate(models[1]).left[""]


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("model_type", ["qwen3", "phi3"])
def test_gradient_checkpointing(model_type, reentrant, device):
    ours, theirs = pair(model_type, device)
    ours.gradient_checkpointing_enable({"use_reentrant": reentrant})
    with report() as calls:
        assert_same(step(ours), step(theirs))
    assert calls.served["add_rms_norm"] == 2 * 2


def test_a_second_backward_and_second_derivatives(lenient):
    def twice(model):
        loss, parameters = model(**batch()).loss, list(model.parameters())
        first = torch.autograd.grad(3 * loss, parameters, retain_graph=True)
        again = torch.autograd.grad(loss, parameters, create_graph=True)
        return first, torch.autograd.grad(sum(g.square().sum() for g in again), parameters)

    ours, theirs = map(twice, pair("qwen3", attn_implementation="eager"))
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-3)


HOOKED = [
    "lm_head",
    *(f"model.layers.0.{name}" for name in ("post_attention_layernorm", "mlp", "self_attn")),
    *(f"model.layers.0.mlp.{name}" for name in ("act_fn", "up_proj", "down_proj")),
    *(f"model.layers.0.self_attn.{name}" for name in ("q_norm", "k_proj")),
]


@pytest.mark.parametrize("name", HOOKED)
def test_hooks_fire_once_and_count(name):
    def doubled(module, args, output):
        seen.append(output[0].detach())
        return (2 * output[0], None) if isinstance(output, tuple) else 2 * output

    results = []
    for model in pair("qwen3"):
        seen = []
        module = model.get_submodule(name)
        module.register_forward_hook(doubled)
        if name != "model.layers.0.self_attn":  # which is called with keywords
            module.register_full_backward_hook(lambda _, into, out: seen.append(out[0]))  # noqa: B023
        results.append((step(model), seen))
    assert_same(*results)


def test_global_hooks_see_every_module():
    def called(model):
        names, seen = {module: name for name, module in model.named_modules()}, []
        hook = lambda module, *_: seen.append(names.get(module))  # noqa: E731
        with torch.nn.modules.module.register_module_forward_hook(hook):
            step(model)
        return sorted(filter(None, seen))

    ours, theirs = map(called, pair("qwen3"))
    assert ours == theirs


@each_type
def test_nothing_else_changes_and_it_can_be_undone(model_type):
    model = tiny(model_type)
    kinds = [type(module) for module in model.modules()]
    homes = [*kinds, sys.modules[type(model).__module__]]
    before = [dict(vars(each)) for each in (*homes, *model.modules())]
    signature, text = inspect.signature(model.forward), repr(model)
    done = accelerate(model)
    assert len(done.replaced) >= 12 and not done.left
    assert [dict(vars(each)) for each in homes] == before[: len(homes)]
    assert (inspect.signature(model.forward), repr(model)) == (signature, text)
    assert accelerate(model).replaced == done.replaced
    done.undo()
    assert [type(module) for module in model.modules()] == kinds
    assert [dict(vars(each)) for each in (*homes, *model.modules())] == before
    with report() as calls:
        step(model)
    assert not calls.served


def test_it_says_what_it_did():
    model = tiny(hidden_act="relu")
    model.model.norm = torch.nn.LayerNorm(64)
    model.lm_head.register_forward_hook(lambda *_: None)
    first, second = model.model.layers
    first.input_layernorm.forward = lambda x: x
    kind = type(second.input_layernorm)
    second.input_layernorm.__class__ = type("Mine", (kind,), {"forward": lambda self, x: 2 * x})
    expected = step(model)
    assert [line.split(None, 1) for line in repr(accelerate(model)).splitlines()] == [
        [count, f"{name:39}  {text}"]
        for count, name, text in [
            ("1", "(the model)", "replaced: linear cross-entropy"),
            ("2", "model.layers.*", "replaced: residual add + RMSNorm"),
            ("2", "model.layers.*.self_attn", "replaced: RoPE, with any head norms"),
            ("2", "model.layers.*.post_attention_layernorm", "replaced: RMSNorm"),
            (
                "1",
                "lm_head",
                "left: it has hooks, so it is called as before, and its logits are kept",
            ),
            (
                "2",
                "model.layers.*.mlp",
                "left: its activation is ReLU, not SiLU or GELU's tanh form",
            ),
            (
                "1",
                "model.layers.*.input_layernorm",
                "left: its forward has been replaced on the instance",
            ),
            (
                "1",
                "model.layers.*.input_layernorm",
                "left: its class's forward is not transformers' own",
            ),
            ("1", "model.norm", "left: LayerNorm is not known"),
        ]
    ]
    assert_same(step(model), expected)


def test_code_that_has_changed_is_left_alone(monkeypatch):
    home = sys.modules[type(model := tiny("mistral")).__module__]
    forward = home.MistralMLP.forward
    code = forward.__code__.replace(co_names=(*forward.__code__.co_names, "gain"))
    monkeypatch.setattr(forward, "__code__", code)
    monkeypatch.setattr(home, "apply_rotary_pos_emb", lambda q, k, cos, sin: (q, k))
    left = accelerate(model).left
    assert "also uses gain" in left["model.layers.0.mlp"]
    assert "replaced apply_rotary_pos_emb" in left["model.layers.0.self_attn"]
    other = tiny()
    monkeypatch.setattr(sys.modules["transformers"], "__version__", "4.52.0")
    with pytest.warns(miopy.MiopyWarning):
        assert "this is transformers 4.52.0" in accelerate(other).left["model.layers.0"]


def test_a_model_with_nothing_to_replace_warns():
    with pytest.warns(miopy.MiopyWarning, match="nothing to replace in this Linear"):
        assert not accelerate(torch.nn.Linear(2, 2)).replaced
    with pytest.raises(miopy.MiopyError, match=r"expected a torch\.nn\.Module, got str"):
        accelerate("llama")


@pytest.mark.parametrize("how", COPIES)
def test_a_copy_is_accelerated_and_has_its_own_weights(how):
    ours, theirs = pair("gemma3_text")
    copied = COPIES[how](ours)
    for parameter in ours.parameters():
        parameter.detach().zero_()
    with report() as calls:
        assert_same(step(copied), step(theirs))
    assert calls.served["linear_cross_entropy"] and calls.served["rms_norm_rope"]
    accelerate(copied).undo()
    assert type(copied) is type(theirs) and type(ours) is not type(theirs)


def test_a_stored_pickle_opens():
    stored = (
        b"cmiopy.torch.models.acceleration\nunpickled\n"
        b"(ctransformers.models.llama.modeling_llama\nLlamaRMSNorm\ntR."
    )
    assert type(pickle.loads(stored)) is type(pair()[0].model.norm)


def test_a_replica_of_data_parallel_uses_its_own_modules():
    ours, theirs = pair()
    replica = ours._replicate_for_data_parallel()
    for model in replica, theirs:
        model.lm_head = copy.deepcopy(model.lm_head)
        model.lm_head.weight.detach().mul_(2)
    assert_same(*(model(**batch())[:2] for model in (replica, theirs)))


def test_save_pretrained_writes_what_it_did(tmp_path):
    for name, model in zip("ab", pair("qwen3"), strict=True):
        model.save_pretrained(tmp_path / name)
    ours, theirs = ({f.name: f.read_bytes() for f in (tmp_path / n).iterdir()} for n in "ab")
    assert ours == theirs and "model.safetensors" in ours


@pytest.mark.parametrize("first", ["accelerate", "peft"])
@pytest.mark.parametrize("on_head", [False, True])
@pytest.mark.filterwarnings("ignore:.*(tie|embedding)")
def test_lora(first, on_head, device):
    peft = pytest.importorskip("peft")
    targets = ["q_proj", "v_proj", "down_proj"] + ["lm_head"] * on_head

    def adapted(model):
        torch.manual_seed(1)
        options = {"target_modules": targets, "init_lora_weights": False, "task_type": "CAUSAL_LM"}
        return peft.get_peft_model(model, peft.LoraConfig(r=4, **options))

    ours, theirs = tiny("gemma2", device), adapted(tiny("gemma2", device))
    if first == "accelerate":
        accelerate(ours)
    ours = adapted(ours)
    if first == "peft":
        assert not accelerate(ours).left
    assert_same(step(ours), step(theirs))
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.shape) or t, lambda t: t):
        ours(**batch(device))
    assert kept and not [shape for shape in kept if shape[-1:] == (VOCABULARY,)]


def test_cpu_tensors_and_float64_go_to_pytorch(lenient, monkeypatch):
    monkeypatch.delenv("MIOPY_BACKEND")
    for dtype in torch.float32, torch.float64:
        ours, theirs = map(step, pair("gemma2", dtype=dtype))
        torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=2e-5, check_dtype=False)


def test_other_heads_of_a_family_get_its_layers():
    def classifier():
        torch.manual_seed(0)
        return transformers.AutoModelForSequenceClassification.from_config(tiny().config)

    ours, theirs = classifier(), classifier()
    assert "model.layers.1.mlp" in accelerate(ours).replaced
    assert_same(*(step(model, labels=torch.tensor([0, 1])) for model in (ours, theirs)))


@pytest.mark.parametrize(
    "model_type",
    [
        pytest.param(name, marks=pytest.mark.full if name == "qwen3" else pytest.mark.long)
        for name in MODEL_TYPES
    ],
)
def test_torch_compile(model_type, device):
    torch.compiler.reset()
    ours, theirs = pair(model_type, device, use_cache=False)
    backend = "inductor" if device == "cuda" else "aot_eager"
    with report() as calls:
        found = step(ours, torch.compile(ours, backend=backend, fullgraph=True))
    assert_same(found, step(theirs))
    assert calls.served["linear_cross_entropy"] == 1 and calls.served["add_rms_norm"] == 2


@pytest.mark.full
def test_compiled_autograd_after_an_eager_forward(device):
    torch.compiler.reset()
    ours, theirs = pair("qwen3", device, use_cache=False)
    loss = ours(**batch(device)).loss
    with torch._dynamo.config.patch(compiled_autograd=True):
        torch.compile(lambda: loss.backward(), backend="aot_eager")()
    assert_same({"loss": loss.detach(), **gradients(ours)}, step(theirs))
