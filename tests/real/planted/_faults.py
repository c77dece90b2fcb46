"""Small deliberate errors. Each is called on every rank, before the subject runs."""

import itertools
from functools import partialmethod

from harness import decoding, ds_config, models, training
from harness.libraries.transformers import tasks
from harness.stack import accelerate, datasets, deepspeed, dist, peft, torch, transformers


def dropped_all_reduce():
    reduce = dist.all_reduce

    def only_scalars(tensor, *arguments, **options):
        target = tensor if tensor.numel() == 1 else tensor.clone()
        return reduce(target, *arguments, **options)

    torch.distributed.all_reduce = only_scalars
    torch.nn.parallel.DistributedDataParallel.forward = lambda ddp, **inputs: ddp.module(**inputs)


def scaled_gradient():
    def on_the_head(module, inputs, logits):
        if logits.requires_grad:
            logits.register_hook(lambda gradient: 1.1 * gradient)

    on_the_model(lambda model: model.lm_head.register_forward_hook(on_the_head))


def repeated_row():
    batches = training.micro_batches

    def repeating(*arguments):
        tokens = batches(*arguments)
        tokens[-1, -1] = tokens[0, 0]
        return tokens

    training.micro_batches = repeating


def lost_micro_batch():
    calls, backward = itertools.count(), deepspeed.DeepSpeedEngine.backward
    deepspeed.DeepSpeedEngine.backward = lambda engine, loss, **options: backward(
        engine, loss * (next(calls) % 2), **options
    )


def on_the_model(change):
    build = models.build

    def changed(*arguments, **options):
        model = build(*arguments, **options)
        change(model)
        return model

    models.build = changed


def one_tensor_left_out():
    on_the_model(
        lambda model: model.model.layers[0].mlp.up_proj.weight.register_hook(lambda g: g * 0)
    )


def shifted_position():
    def shift_while_decoding(module, arguments, inputs):
        if "input_ids" in inputs and inputs["input_ids"].shape[1] == 1:
            inputs["position_ids"] = inputs["position_ids"] + 1

    on_the_model(lambda m: m.register_forward_pre_hook(shift_while_decoding, with_kwargs=True))


def visible_padding():
    def unmask(module, arguments, inputs):
        inputs["attention_mask"] = torch.ones_like(inputs["attention_mask"])

    on_the_model(lambda model: model.register_forward_pre_hook(unmask, with_kwargs=True))


def stale_weights():
    generated, model = decoding.generated, []

    def from_the_first_weights(generate, text, **options):
        if not model:
            plain = type(generate.__self__)(generate.__self__.config).to(generate.__self__.dtype)
            plain.load_state_dict(generate.__self__.state_dict())
            model.append(plain.eval())
        return generated(model[0].generate, text, **options)

    decoding.generated = from_the_first_weights


def ignored_clipping():
    for_plan = ds_config.for_plan
    ds_config.for_plan = lambda *arguments: {**for_plan(*arguments), "gradient_clipping": 0.0}


def other_stage():
    for_stage = ds_config.for_stage
    ds_config.for_stage = lambda stage, *arguments: for_stage(1, *arguments)


def lost_optimizer_state():
    engine = deepspeed.DeepSpeedEngine
    engine.load_checkpoint = partialmethod(engine.load_checkpoint, load_optimizer_states=False)


def nothing_loaded():
    deepspeed.DeepSpeedEngine.load_checkpoint = lambda *arguments, **options: None
    peft.PeftModel.load_adapter = lambda *arguments, **options: None


def positions_in_bf16():
    def round_them(module, arguments):
        return arguments[0], arguments[1].bfloat16().long()

    def on_the_layers(model):
        for layer in model.model.layers:
            layer.self_attn.rotary_emb.register_forward_pre_hook(round_them)

    on_the_model(on_the_layers)


def other_recomputation():
    calls = itertools.count()

    def differ(module, inputs, output):
        return output * (1.1 if next(calls) else 1.0)

    on_the_model(lambda model: model.model.layers[0].mlp.up_proj.register_forward_hook(differ))


def scaled_table():
    on_the_model(lambda model: model.model.layers[0].self_attn.rotary_emb.inv_freq.mul_(1.1))


def row_drawn_twice():
    rows = tasks.Task.rows
    tasks.Task.rows = lambda *arguments: [rows(*arguments)[1], *rows(*arguments)[1:]]


def same_shard():
    shard = accelerate.data_loader.BatchSamplerShard
    start = shard.__init__
    shard.__init__ = lambda *arguments, **options: start(
        *arguments, **options | {"process_index": 0}
    )


def edit_ignored():
    deepspeed.utils.safe_set_full_fp32_param = lambda parameter, value: None


def padding_labelled():
    collator = transformers.DataCollatorForSeq2Seq
    collator.__init__ = partialmethod(collator.__init__, label_pad_token_id=models.PAD)


def lost_row():
    rows = datasets.IterableDataset.__iter__
    datasets.IterableDataset.__iter__ = lambda stream: itertools.islice(rows(stream), 1, None)
