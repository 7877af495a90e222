"""Ask a model server generated questions, and score the first word of each answer."""

import argparse
import json
import random
import re
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

THINGS = ["film", "hotel", "book", "meal", "concert", "camera"]
OPINIONS = {
    "positive": ["was wonderful", "made my whole week", "is worth every penny"],
    "negative": ["was dreadful", "wasted my evening", "is not worth the money"],
}
COLOURS = ["red", "green", "blue", "white", "black", "yellow"]
OBJECTS = ["door", "boat", "kite", "coat", "cup", "fence"]


def sentiment(draw: random.Random) -> tuple[str, str]:
    label = draw.choice(list(OPINIONS))
    return f"The {draw.choice(THINGS)} {draw.choice(OPINIONS[label])}.", label


def reading(draw: random.Random) -> tuple[str, str]:
    colours = dict(zip(draw.sample(OBJECTS, 3), draw.sample(COLOURS, 3), strict=True))
    facts = " ".join(f"The {thing} is {colour}." for thing, colour in colours.items())
    asked = draw.choice(list(colours))
    return f"{facts} What colour is the {asked}?", colours[asked]


def sums(draw: random.Random) -> tuple[str, str]:
    first, second = draw.randint(1, 9), draw.randint(1, 9)
    return f"What is {first} plus {second}?", str(first + second)


# Each makes a question with its answer, and has an instruction.
TASKS = {
    "sentiment": (sentiment, "Is this review positive or negative?"),
    "reading": (reading, "Read the text and answer the question in one word."),
    "sums": (sums, "Answer with a number."),
}


def complete(url: str, model: str, prompts: list[str]) -> list[str]:
    body = {"model": model, "prompt": prompts, "max_tokens": 4, "temperature": 0}
    request = Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    # The server is ours, so no proxy of the environment applies.
    with build_opener(ProxyHandler({})).open(request, timeout=600) as response:
        return [choice["text"] for choice in json.load(response)["choices"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", required=True)
    parser.add_argument("--model", required=True)
    parser.add_argument("--task", choices=TASKS, required=True)
    parser.add_argument("--wording", choices=["bare", "instructed"], required=True)
    parser.add_argument("--questions", type=int, required=True)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    make, instruction = TASKS[args.task]
    draw = random.Random(0)
    questions = [make(draw) for _ in range(args.questions)]
    prompts = [f"{instruction} {text}" if args.wording == "instructed" else text for text, _ in questions]
    rows = [
        {"prompt": prompt, "answer": answer, "right": re.findall(r"\w+", answer.lower())[:1] == [wanted]}
        for prompt, answer, (_, wanted) in zip(
            prompts, complete(args.url, args.model, prompts), questions, strict=True
        )
    ]
    accuracy = sum(bool(row["right"]) for row in rows) / len(rows)
    (args.out / "answers.json").write_text(json.dumps(rows, indent=1))
    (args.out / "metrics.json").write_text(json.dumps({"accuracy": accuracy}))
    print(f"accuracy {accuracy:.2f} on {len(rows)} questions")


if __name__ == "__main__":
    main()
