"""Pretrained models in the places of TCUP's encoder and decoder."""

from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from tcup.latent.dataset import MAX_LENGTH, Dataset, Indices, Text
from tcup.nets.sentences import LOCAL, SentenceEncoder, quiet_transformers
from tcup.nets.vocabulary import PAD, SPECIALS, START, UNKNOWN, Vocabulary

_TRAINING_ROWS, _DECODING_ROWS = 16, 512


class FrozenEncoder(nn.Module):
    """It has no weights to train, so reading a context is a look-up."""

    def __init__(self, sentences: SentenceEncoder) -> None:
        super().__init__()
        self.sentences, self.width = sentences, sentences.width

    def read(self, data: Dataset, utterances: Indices) -> Tensor:
        """As `Encoder.read`."""
        if data.vectors is None:
            data.vectors = functional.pad(self.sentences(data.texts, data.device), (0, 0, 1, 0))
        return data.vectors[data.on_device(utterances) + 1].flatten(1)


class TransformerDecoder(nn.Module):
    """A language model that reads the latent beside every word.

    It writes the corpus's own words, each of which starts as the mean of its pieces' vectors. So a
    placeholder is one token, and the rewards and scores need no second tokeniser.
    """

    def __init__(self, body: Any, words: int, latent: int, lora_rank: int) -> None:
        from peft import LoraConfig, inject_adapter_in_model

        super().__init__()
        width = body.get_input_embeddings().embedding_dim
        body.set_input_embeddings(nn.Embedding(1, width).requires_grad_(False))
        self.config = body.config.to_dict()
        if lora_rank:
            transposed = any(type(each).__name__ == "Conv1D" for each in body.modules())
            adapters = LoraConfig(
                r=lora_rank, lora_alpha=lora_rank, target_modules="all-linear", fan_in_fan_out=transposed
            )
            inject_adapter_in_model(adapters, body)
        self.body = body.eval()  # Its dropout would draw numbers that a resumed stage cannot draw again.
        self.embedding = nn.Embedding(words, width)
        self.output = nn.Linear(width, words)
        self.condition = nn.Linear(latent, width, bias=False)

    @classmethod
    @torch.no_grad()
    def pretrained(cls, folder: Path, vocabulary: Vocabulary, latent: int, lora_rank: int) -> Self:
        from transformers import AutoModelForCausalLM, AutoTokenizer

        quiet_transformers()
        model: Any = AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, use_safetensors=True, **LOCAL
        )
        tokenizer: Any = AutoTokenizer.from_pretrained(folder, **LOCAL)
        texts = [
            "\n" if word in SPECIALS else " " + word.strip("[]").replace("_", " ")
            for word in vocabulary.words
        ]
        pieces = [ids or [0] for ids in tokenizer(texts, add_special_tokens=False)["input_ids"]]
        inputs, outputs = (
            torch.stack([table.weight[ids].mean(0) for ids in pieces])
            for table in (model.get_input_embeddings(), model.get_output_embeddings())
        )
        decoder = cls(model.base_model, len(vocabulary), latent, lora_rank)
        decoder.embedding.weight.copy_(inputs)
        # What all words share changes no probability, and would cost half precision its digits.
        decoder.output.weight.copy_(outputs - outputs.mean(0))
        decoder.output.bias.zero_()
        decoder.condition.weight.mul_(inputs.std())
        return decoder

    @classmethod
    def described(cls, config: dict[str, Any], words: int, latent: int, lora_rank: int) -> Self:
        """For a checkpoint's weights to be loaded into."""
        from transformers import AutoConfig, AutoModel

        quiet_transformers()
        body = AutoModel.from_config(
            AutoConfig.for_model(**config), trust_remote_code=False, dtype=torch.float32
        )
        return cls(body, words, latent, lora_rank)

    def forward(self, latent: Tensor, responses: Text, keep_inputs: Tensor, keep_states: Tensor) -> Tensor:
        """As `Decoder`, without dropout. Rows of like length go together, to spare padding."""
        padded = responses.packing.unpack(responses.tokens)
        previous = functional.pad(padded[:, :-1], (1, 0), value=START)
        inputs = self.embedding(previous) + self.condition(latent)[:, None]
        lengths, order = (padded != PAD).sum(1).cpu().sort(stable=True)
        parts = []
        for rows, own in zip(order.split(_TRAINING_ROWS), lengths.split(_TRAINING_ROWS), strict=True):
            states = self.body(inputs_embeds=inputs[rows, : int(own[-1])], use_cache=False).last_hidden_state
            parts.append(functional.pad(states, (0, 0, 0, padded.shape[1] - states.shape[1])))
        return self.output(responses.packing.pack(torch.cat(parts)[order.argsort()]))

    @torch.no_grad()
    def greedy(self, latents: Tensor) -> Tensor:
        """latents [..., width] to tokens [..., length], with PAD in place of END and after it."""
        distinct, places = latents.flatten(0, -2).float().unique(dim=0, return_inverse=True)
        tokens = torch.cat([self._write(some) for some in distinct.split(_DECODING_ROWS)])
        length = max(1, int((tokens != PAD).any(0).sum()))
        return tokens[places, :length].unflatten(0, latents.shape[:-1])

    def _write(self, latent: Tensor) -> Tensor:
        from transformers import DynamicCache

        rows, conditions = torch.arange(len(latent), device=latent.device), self.condition(latent)
        tokens = rows.new_full((len(rows), MAX_LENGTH - 1), PAD)
        word, cache = torch.full_like(rows, START), DynamicCache(config=self.body.config)
        for step in range(MAX_LENGTH - 1 if len(rows) else 0):
            inputs = (self.embedding(word) + conditions[rows])[:, None]
            result = self.body(inputs_embeds=inputs, cache=cache, use_cache=True)
            logits = self.output(result.last_hidden_state[:, 0])
            logits[:, [PAD, UNKNOWN, START]] = -torch.inf
            word = logits.argmax(1)
            going = (word >= len(SPECIALS)).nonzero()[:, 0]
            if not len(going):
                break
            if len(going) < len(rows):
                cache.batch_select_indices(going)
            rows, word = rows[going], word[going]
            tokens[rows, step] = word
        return tokens
