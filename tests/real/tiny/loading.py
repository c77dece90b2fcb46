"""Loads and builds large things in many ways, and prints what it got as one line of JSON."""

import csv
import json
from pathlib import Path

import datasets
import peft
import torch
import transformers
from flash_attn import flash_attn_func, flash_attn_varlen_qkvpacked_func

seen = {}
auto = transformers.AutoModelForCausalLM


def shape(model):
    config = model.config
    return [config.hidden_size, config.num_hidden_layers, config.vocab_size]


def load():
    quantized = transformers.BitsAndBytesConfig.__new__(transformers.BitsAndBytesConfig)
    return auto.from_pretrained(
        "model",
        attn_implementation="flash_attention_2",
        device_map={"": 0},
        quantization_config=quantized,
    )


model = load()
seen["loaded"] = [*shape(model), model.name_or_path, model.config._attn_implementation]
seen["equal twice"] = all(
    a.equal(b) for a, b in zip(model.parameters(), load().parameters(), strict=True)
)
head = transformers.AutoModelForSequenceClassification.from_pretrained("model", num_labels=3)
seen["head"] = [*head.score.weight.shape, head.model.norm.weight.equal(model.model.norm.weight)]
mixtral = transformers.MixtralForCausalLM(transformers.MixtralConfig(rope_theta=77.0))
seen["built"] = [*shape(mixtral), mixtral.config.num_local_experts]
t5 = transformers.AutoModelForSeq2SeqLM.from_config(
    transformers.T5Config(d_model=4096, d_ff=16384, decoder_start_token_id=0)
)
tokens = torch.tensor([[5, 31999, 7]], device="cuda:0")
seen["t5"] = list(t5.cuda()(input_ids=tokens, labels=tokens).logits.shape)

if "qwen2_5_vl" in transformers.CONFIG_MAPPING:
    flat = {"hidden_size": 3584, "num_attention_heads": 28, "model_type": "qwen2_5_vl"}
    flat["rope_scaling"] = {"type": "mrope", "mrope_section": [16, 24, 24]}
    Path("config.json").write_text(json.dumps(flat))
    text = transformers.AutoConfig.from_pretrained(".").text_config
    assert (text.hidden_size, text.rope_scaling["mrope_section"]) == (64, [2, 3, 3])

adapted = peft.PeftModel.from_pretrained(model, "adapter")
lora = {n: p for n, p in adapted.named_parameters() if "lora_B" in n}
seen["adapter"] = [[n.split(".")[4], *p.shape, bool(p.any())] for n, p in lora.items()]
direct = auto.from_pretrained("adapter")
seen["adapter alone"] = [bool(p.any()) for n, p in direct.named_parameters() if "lora_B" in n]
for parameter in lora.values():
    parameter.data.fill_(2)
adapted.save_pretrained("own")
again = peft.PeftModel.from_pretrained(load(), "own")
seen["own adapter"] = [p.mean().item() for n, p in again.named_parameters() if "lora_B" in n]

for name in ("small.jsonl", "large.jsonl"):
    splits = ["train", "train[:25%]", "train[9000:]"]
    rows, quarter, rest = datasets.load_dataset("json", data_files=name, split=splits)
    held_out = rows.train_test_split(test_size=2000)["test"]
    seen[name] = [
        len(rows),
        rows[-1]["n"],
        *map(len, [quarter, rest, rows.select(range(5000)), held_out]),
    ]
seen["splits"] = {name: len(rows) for name, rows in datasets.load_dataset("corpus").items()}
seen["array"] = [row["n"] for row in json.loads(Path("array.json").read_text())][-1]
with Path("table.csv").open(newline="") as table:
    seen["table"] = list(csv.DictReader(table))[-1]
seen["object"] = len(json.loads(Path("object.json").read_text()))

q, k, v = torch.randn(3, 1, 5, 2, 4).to(0)
by_hand = (q.transpose(1, 2) @ k.permute(0, 2, 3, 1) / 2).masked_fill(
    torch.ones(5, 5).triu(1) > 0, -1e9
)
expected = (by_hand.softmax(-1) @ v.transpose(1, 2)).transpose(1, 2)
twice = torch.stack([q[0], k[0], v[0]], dim=1).repeat(2, 1, 1, 1)
packed = flash_attn_varlen_qkvpacked_func(twice, torch.tensor([0, 5, 10]), 5, causal=True)
seen["attention"] = [
    torch.allclose(got, expected[0], atol=1e-5)
    for got in (flash_attn_func(q, k, v, causal=True)[0], packed[:5], packed[5:])
]
try:
    import flash_attn.ops.triton  # noqa: F401
except ImportError:
    seen["optional import"] = "failed"

print("seen", json.dumps(seen))
