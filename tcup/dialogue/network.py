"""The tracker's network. For each slot it scores every way of getting a value.

A slot can take one of its usual values (none and don't-care among them), point at a mention in the words,
or copy a source. Keeping its value is copying itself.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from tcup.data.multiwoz.state import DOMAINS
from tcup.dialogue.examples import STATUSES, TOPICS, USER, class_values
from tcup.dialogue.ontology import KINDS, SOURCES, TRACKED, UNLISTED, Learned, can_copy, kind_of
from tcup.dialogue.settings import ATTENTION_HEADS, TrackerSizes
from tcup.nets.packed_sequence import Packing
from tcup.nets.recurrent import run_gru
from tcup.nets.vocabulary import PAD

_IMPOSSIBLE = -1e4
_SENTENCE_SCALE = 0.3
"""That of the embeddings."""
_KEEP_BIAS = 6.0
"""Nearly every slot keeps its value in a turn, so training starts from there."""


class Options(NamedTuple):
    """The network's output. An option is one way for a slot to get a value."""

    log_probs: Tensor
    """[turns, slots, options]"""
    values: Tensor
    """[turns, slots, options] the value that each option gives, or -1 where it cannot be taken."""
    topics: Tensor
    """[turns, topics] logits."""


class SlotAttention(nn.Module):
    """Each slot's vector attends to the words."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.query = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        self.mix = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, slots: Tensor, keys: Tensor, values: Tensor, padding: Tensor) -> Tensor:
        queries = _by_head(self.query(slots))
        weights = (queries * queries.shape[-1] ** -0.5 @ keys.mT + padding).softmax(-1)
        slots = slots + self.dropout(self.mix((weights @ values).transpose(1, 2).flatten(2)))
        return slots + self.feed_forward(slots)


def _by_head(vectors: Tensor) -> Tensor:
    return vectors.unflatten(-1, (ATTENTION_HEADS, -1)).transpose(1, 2).contiguous()


class TrackerNetwork(nn.Module):
    kinds: Tensor
    parts: Tensor
    allowed_classes: Tensor
    allowed_sources: Tensor
    itself: Tensor

    def __init__(self, sizes: TrackerSizes, learned: Learned, sentence_width: int = 0) -> None:
        super().__init__()
        width, classes, by_kind = sizes.width, class_values(learned), learned.classes()
        # A query is the sum of its own vector, its domain's and its slot name's. The last asks for the topic.
        queries = [*TRACKED, ("", "topic")]
        parts = list(dict.fromkeys([*queries, "", *DOMAINS, *(slot for _, slot in queries)]))
        usual = [{*classes[:2], *by_kind.get(kind_of(*slot), ())} for slot in TRACKED]
        tables = {
            "kinds": [1 + KINDS.index(kind_of(*slot)) for slot in TRACKED],
            "parts": [[parts.index(part) for part in (query, *query)] for query in queries],
            "allowed_classes": [[value in values for value in classes] for values in usual],
            "allowed_sources": [[can_copy(slot, source) for source in SOURCES] for slot in TRACKED],
            "itself": [[slot == source for source in SOURCES] for slot in TRACKED],
        }
        for name, table in tables.items():
            self.register_buffer(name, torch.tensor(table), persistent=False)

        self.word_embedding = nn.Embedding(len(learned.words), width)
        self.tag_embedding = nn.Linear(USER + 1 + UNLISTED + 1 + len(KINDS), width, bias=False)
        self.memory_embedding = nn.Linear(len(SOURCES) * STATUSES + len(TOPICS), 2 * width)
        self.part_embedding = nn.Embedding(len(parts), width)
        self.status_embedding = nn.Embedding(STATUSES, width)
        self.source_embedding = nn.Embedding(len(SOURCES), width)
        self.class_embedding = nn.Linear(width, len(classes))
        self.grus = nn.ModuleList(
            nn.GRU(2 * width if layer else width, width, bidirectional=True) for layer in range(sizes.layers)
        )
        self.project = nn.Linear(2 * width, 3 * width)
        self.rounds = nn.ModuleList(SlotAttention(width, sizes.dropout) for _ in range(sizes.rounds))
        self.norm = nn.LayerNorm(width)
        self.point = nn.Linear(width, width)
        self.topic = nn.Linear(width, len(TOPICS))
        self.copy_bias = nn.Parameter(_KEEP_BIAS * self.itself.flatten().float())
        self.dropout = nn.Dropout(sizes.dropout)
        for table in (self.word_embedding, self.part_embedding, self.status_embedding, self.source_embedding):
            nn.init.normal_(table.weight, std=0.3)
        if sentence_width:
            self.sentence_embedding = nn.Linear(sentence_width, 2 * width)
            nn.init.zeros_(self.sentence_embedding.weight)

    def forward(self, packing: Packing, meanings: Tensor, *inputs: Tensor) -> Options:
        """`meanings` and `inputs` are those of `Examples`. A pretrained encoder's vectors come last."""
        tokens, mentions, speakers, sources, statuses, topics, *sentences = inputs
        steps = len(packing.sizes)
        present, meant = tokens[:, :steps] != PAD, meanings[mentions[:, :steps]]
        memory = torch.cat([_one_hot(statuses, STATUSES).flatten(1), _one_hot(topics, len(TOPICS))], dim=1)
        context = self.memory_embedding(memory)
        if sentences:
            context = context + _SENTENCE_SCALE * self.sentence_embedding(self.dropout(sentences[0]))
        for_words, for_slots = context.chunk(2, -1)
        keys, values, targets = self._read(packing, tokens, meant, speakers, for_words)

        own_status = functional.pad(statuses[:, : len(TRACKED)], (0, 1))
        slots = (
            self.part_embedding(self.parts).sum(1) + self.status_embedding(own_status) + for_slots[:, None]
        )
        keys, values, padding = _by_head(keys), _by_head(values), _IMPOSSIBLE * ~present[:, None, None]
        for attend in self.rounds:
            slots = attend(slots, keys, values, padding)
        slots, topic = self.norm(slots).split(len(TRACKED), dim=1)

        pointers = self.point(slots) * slots.shape[-1] ** -0.5
        held = self.source_embedding.weight + self.status_embedding(statuses)
        copying = pointers @ held.mT + self.copy_bias.view_as(self.itself)
        logits = torch.cat([self.class_embedding(slots), pointers @ targets.mT, copying], dim=-1).float()
        given = self._values(meant, sources)
        return Options(
            logits.masked_fill(given < 0, _IMPOSSIBLE).log_softmax(-1), given, self.topic(topic[:, 0])
        )

    def _read(
        self, packing: Packing, tokens: Tensor, meant: Tensor, speakers: Tensor, memory: Tensor
    ) -> tuple[Tensor, ...]:
        """Three [turns, steps, width] tensors: attention keys, attention values and pointer targets."""
        meant = packing.pack(meant)
        tags = [
            _one_hot(packing.pack(speakers), USER + 1),
            _one_hot(meant[:, 0], UNLISTED + 1),
            meant[:, 1:] > 0,
        ]
        states = self.word_embedding(packing.pack(tokens)) + self.tag_embedding(torch.cat(tags, dim=1))
        states = states + memory.index_select(0, packing.rows)
        for layer, gru in enumerate(self.grus):
            assert isinstance(gru, nn.GRU)
            states = run_gru(gru, packing, self.dropout(states)) + (states if layer else 0)
        return packing.unpack(self.project(self.dropout(states))).chunk(3, -1)

    def _values(self, meant: Tensor, sources: Tensor) -> Tensor:
        numbers = torch.arange(self.allowed_classes.shape[1], device=sources.device)
        classes = torch.where(self.allowed_classes, numbers, -1).expand(len(sources), -1, -1)
        pointed = meant.mT.index_select(1, self.kinds)
        copied = torch.where(
            self.itself | self.allowed_sources & (sources[:, None] > 0), sources[:, None], -1
        )
        return torch.cat([classes, pointed.masked_fill(pointed == 0, -1), copied], dim=-1).int()


def _one_hot(numbers: Tensor, size: int) -> Tensor:
    """Torch's `one_hot` checks its input on the host, which would wait for a GPU."""
    return (numbers[..., None] == torch.arange(size, device=numbers.device)).float()


def state_loss(options: Options, gold: Tensor, kept: Tensor) -> Tensor:
    """-log P(gold [turns, slots]), over all the options that give it. Where none does, `kept` is right."""
    right = options.values == gold[..., None]
    right = torch.where(right.any(-1, keepdim=True), right, options.values == kept[..., None])
    return -options.log_probs.masked_fill(~right, _IMPOSSIBLE).logsumexp(-1).sum()


def likeliest(options: Options, eagerness: float = 1.0) -> Tensor:
    """[turns, slots] the value whose options have the most probability together.

    The probability of leaving the slot empty is first divided by `eagerness`.
    """
    values = options.values.clamp_min(0).long()
    totals = options.log_probs.new_zeros(*values.shape[:2], int(values.max()) + 1)
    totals.scatter_add_(-1, values, options.log_probs.exp())
    totals[..., 0] /= eagerness
    return totals.argmax(-1)
