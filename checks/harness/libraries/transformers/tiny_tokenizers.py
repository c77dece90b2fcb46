"""Writes small tokenizers of the common kinds, with the parts that published ones have.

Their vocabularies are spelled out, because training breaks ties differently from run to run.
"""

from __future__ import annotations

import importlib
import json
import string
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Settings = dict[str, Any]

SPACE = "\u2581"
WORDS = [
    *("the", "The", "model", "is", "in", "it", "It", "and", "loss", "training", "train", "ing"),
    *("def", "return", "user", "'s", "'t", "'LL", "123", "45", "25", "...", "caf\u00e9", "fine"),
]
CHAT_TOKENS = ["<|im_start|>", "<|im_end|>"]
CHAT_TEMPLATE = """{{ bos_token or '' }}
{%- for message in messages %}
<|im_start|>{{ message['role'] }}
{{ message['content'] | trim }}<|im_end|>
    {% endfor %}
{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
# Splits a text into contractions, words, so many digits at a time, punctuation and spaces.
_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def write(folder: Path, kind: str) -> None:
    """Write tokenizer.json and tokenizer_config.json."""
    tokenizer, config = KINDS[kind](importlib.import_module("tokenizers"))
    special = [value for name, value in config.items() if name.endswith("_token") and value]
    tokenizer.add_special_tokens([token for token in special if isinstance(token, str)])
    tokenizer.add_special_tokens(CHAT_TOKENS)
    tokenizer.add_tokens(["<tool>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    added = json.loads(tokenizer.to_str())["added_tokens"]
    config["added_tokens_decoder"] = {token.pop("id"): token for token in added}
    config["chat_template"] = CHAT_TEMPLATE
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def _bpe(library: Any, alphabet: Iterable[str], words: Iterable[str], **options: Any) -> Any:
    """Return a tokenizer that merges each word from left to right."""
    merges = dict.fromkeys((word[:n], word[n]) for word in words for n in range(1, len(word)))
    vocabulary = _numbered([*alphabet, *(left + right for left, right in merges)])
    return library.Tokenizer(library.models.BPE(vocabulary, list(merges), **options))


def _numbered(tokens: Iterable[str]) -> dict[str, int]:
    return {token: number for number, token in enumerate(dict.fromkeys(tokens))}


def _bytes(library: Any, *special: str) -> Any:
    """Return a byte-level BPE that still lacks its way of splitting a text."""
    to_bytes = library.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    words = [*(f" {word}" for word in WORDS), *WORDS, "    ", "\n\n"]
    words = [to_bytes.pre_tokenize_str(word)[0][0] for word in words]
    tokenizer = _bpe(library, [*special, *sorted(to_bytes.alphabet())], words)
    tokenizer.decoder = library.decoders.ByteLevel()
    tokenizer.post_processor = library.processors.ByteLevel(trim_offsets=False)
    return tokenizer


def _splitter(library: Any, digits: str) -> Any:
    steps = library.pre_tokenizers
    split = steps.Split(library.Regex(_SPLIT.replace("DIGITS", digits)), "isolated")
    return steps.Sequence([split, steps.ByteLevel(add_prefix_space=False, use_regex=False)])


def _template(library: Any, tokenizer: Any, single: str, pair: str) -> Any:
    tokens = [token for token in single.split() if token != "$A"]
    special = [(token, tokenizer.token_to_id(token)) for token in tokens]
    return library.processors.TemplateProcessing(single=single, pair=pair, special_tokens=special)


def _config(name: str, **tokens: str | None) -> Settings:
    return {"tokenizer_class": name, **{f"{role}_token": token for role, token in tokens.items()}}


def byte_level(library: Any) -> tuple[Any, Settings]:
    """Like Llama 3's, which has no class of its own."""
    tokenizer = _bytes(library, "<s>", "</s>")
    tokenizer.pre_tokenizer = _splitter(library, r"\p{N}{1,3}")
    template = _template(library, tokenizer, "<s> $A", "<s> $A <s>:1 $B:1")
    tokenizer.post_processor = library.processors.Sequence([tokenizer.post_processor, template])
    return tokenizer, _config("PreTrainedTokenizerFast", bos="<s>", eos="</s>", pad="</s>")


def byte_level_gpt2(library: Any) -> tuple[Any, Settings]:
    end = "<|endoftext|>"
    tokenizer = _bytes(library, end)
    tokenizer.pre_tokenizer = library.pre_tokenizers.ByteLevel(add_prefix_space=False)
    return tokenizer, _config("GPT2Tokenizer", bos=end, eos=end, unk=end, pad=end)


def byte_level_qwen2(library: Any) -> tuple[Any, Settings]:
    end = "<|endoftext|>"
    tokenizer = _bytes(library, end)
    tokenizer.normalizer = library.normalizers.NFC()
    tokenizer.pre_tokenizer = _splitter(library, r"\p{N}")
    return tokenizer, _config("Qwen2Tokenizer", bos=None, eos=end, unk=None, pad=end)


def metaspace(library: Any) -> tuple[Any, Settings]:
    """Like Llama 2's: BPE over characters, which falls back on bytes."""
    fallback = [f"<0x{byte:02X}>" for byte in range(256)]
    words = [*(SPACE + word for word in WORDS), *WORDS, SPACE * 4]
    alphabet = ["<unk>", "<s>", "</s>", *fallback, *string.ascii_letters, *"".join(words)]
    tokenizer = _bpe(library, alphabet, words, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    before, after = library.normalizers, library.decoders
    tokenizer.normalizer = before.Sequence([before.Prepend(SPACE), before.Replace(" ", SPACE)])
    tokenizer.decoder = after.Sequence(
        [after.Replace(SPACE, " "), after.ByteFallback(), after.Fuse(), after.Strip(" ", 1, 0)]
    )
    tokenizer.post_processor = _template(library, tokenizer, "<s> $A", "<s> $A <s>:1 $B:1")
    config = _config("LlamaTokenizer", bos="<s>", eos="</s>", unk="<unk>", pad="</s>")
    return tokenizer, {**config, "add_bos_token": True, "add_eos_token": False, "legacy": False}


def unigram(library: Any) -> tuple[Any, Settings]:
    """Like T5's, with plain NFKC in place of its compiled table."""
    characters = [SPACE, *string.ascii_letters, *string.digits, *string.punctuation]
    pieces = _numbered(["<pad>", "</s>", "<unk>", *(SPACE + w for w in WORDS), *WORDS, *characters])
    scores = [(piece, -5 - number / 64) for piece, number in pieces.items()]
    tokenizer = library.Tokenizer(library.models.Unigram(scores, pieces["<unk>"], False))
    tokenizer.normalizer = library.normalizers.NFKC()
    tokenizer.pre_tokenizer = library.pre_tokenizers.Metaspace()
    tokenizer.decoder = library.decoders.Metaspace()
    tokenizer.post_processor = _template(library, tokenizer, "$A </s>", "$A </s> $B </s>")
    return tokenizer, _config("PreTrainedTokenizerFast", eos="</s>", unk="<unk>", pad="<pad>")


def wordpiece(library: Any) -> tuple[Any, Settings]:
    """Like uncased BERT's."""
    special = {role: f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")}
    pieces = [*WORDS, *string.ascii_lowercase, *string.digits]
    tokens = [*special.values(), *pieces, *string.punctuation, *(f"##{p}" for p in pieces)]
    tokenizer = library.Tokenizer(library.models.WordPiece(_numbered(tokens), unk_token="[UNK]"))
    tokenizer.normalizer = library.normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = library.pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = library.decoders.WordPiece()
    pair = "[CLS] $A [SEP] $B:1 [SEP]:1"
    tokenizer.post_processor = _template(library, tokenizer, "[CLS] $A [SEP]", pair)
    return tokenizer, {**_config("BertTokenizer", **special), "do_lower_case": True}


KINDS = {
    build.__name__: build
    for build in (byte_level, byte_level_gpt2, byte_level_qwen2, metaspace, unigram, wordpiece)
}
