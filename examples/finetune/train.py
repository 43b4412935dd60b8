"""Fine-tunes a language model to answer diners' questions, and then tunes it by RL to answer briefly."""

import argparse
import itertools
import json
import random

import torch
from peft import AutoPeftModelForCausalLM, LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("task", choices=["imitate", "shorten", "test"])
parser.add_argument("--model", default="distilbert/distilgpt2")
parser.add_argument("--start", help="the folder of an earlier run")
parser.add_argument("--save")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--epochs", type=int, default=2)
parser.add_argument("--batches", type=int, default=10)
parser.add_argument("--rate", type=float, default=1e-3)
parser.add_argument("--replay", type=float, default=1.0, help="the weight of imitation during RL")
args = parser.parse_args()
torch.manual_seed(args.seed)
random.seed(args.seed)


def exchanges(foods):
    endings = ["", " Shall I book a table?", " Shall I book a table for you there today?"]
    for food, area, ending in itertools.product(foods, ["north", "south", "east", "west"], endings):
        yield (
            f"User: Any {food} food in the {area}?\nSystem:",
            f" One {food} place is in the {area}.{ending}\n",
        )


train = list(exchanges(["Thai", "Greek", "Indian", "French", "Korean", "Polish"]))
held_out = list(exchanges(["Turkish"] if args.task == "test" else ["Italian"]))

tokenizer = AutoTokenizer.from_pretrained(args.start or args.model, padding_side="left")
tokenizer.pad_token = tokenizer.eos_token
if args.start:
    model = AutoPeftModelForCausalLM.from_pretrained(args.start, is_trainable=True)
else:
    lora = LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear")
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(args.model), lora)
model.to("cuda" if torch.cuda.is_available() else "cpu").eval()
[newline] = tokenizer("\n", add_special_tokens=False).input_ids


def losses(pairs):
    """Of each exchange, by token."""
    texts = [question + answer for question, answer in pairs]
    batch = tokenizer(texts, padding=True, padding_side="right", return_tensors="pt").to(model.device)
    logits, mask = model(**batch).logits[:, :-1], batch.attention_mask[:, 1:]
    each = torch.nn.functional.cross_entropy(
        logits.flatten(0, 1), batch.input_ids[:, 1:].flatten(), reduction="none"
    )
    return (each.view_as(mask) * mask).sum(1) / mask.sum(1)


def answers(pairs):
    batch = tokenizer([question for question, _ in pairs], padding=True, return_tensors="pt").to(model.device)
    written = model.generate(
        **batch, do_sample=True, max_new_tokens=24, eos_token_id=newline, pad_token_id=tokenizer.pad_token_id
    )
    return tokenizer.batch_decode(written[:, batch.input_ids.shape[1] :], skip_special_tokens=True)


@torch.no_grad()
def print_scores():
    words = sum(len(answer.split()) for answer in answers(held_out)) / len(held_out)
    print(json.dumps({"loss": losses(held_out).mean().item(), "words": words}))


if args.task == "test":
    print_scores()
else:
    optimiser = torch.optim.AdamW(model.parameters(), args.rate)
    for _ in range(args.epochs):
        for _ in range(args.batches):
            pairs = random.sample(train, 8)
            loss = losses(pairs).mean()
            if args.task == "shorten":
                said = answers(pairs)
                reward = -torch.tensor([len(answer.split()) for answer in said], device=model.device).float()
                own = losses([(question, answer) for (question, _), answer in zip(pairs, said, strict=True)])
                loss = args.replay * loss + ((reward - reward.mean()) * own).mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        print_scores()
    model.save_pretrained(args.save)
    tokenizer.save_pretrained(args.save)
