"""Support tickets for four teams, put together from phrases that a language model wrote for this example."""

import argparse
import json
import random
from pathlib import Path

REQUESTS = {
    "billing": (
        "I was charged twice for one order",
        "the invoice shows a higher amount than we agreed",
        "my refund has still not reached my card",
        "there is a fee on my statement that I do not recognise",
        "the discount was not taken off the total",
        "I need a receipt with our tax number on it",
        "the monthly payment went up without notice",
        "you billed me after I had cancelled",
    ),
    "delivery": (
        "my parcel has been at the depot for a week",
        "the courier left the box at the wrong house",
        "the tracking page has not changed since Monday",
        "only one of my two packages came",
        "I would like the shipment sent to another address",
        "the driver never rang and took the parcel back",
        "express shipping is taking longer than standard",
        "my package is being held at customs",
    ),
    "account": (
        "the link to reset my password has expired",
        "I am locked out after too many sign-in attempts",
        "the verification code never reaches my phone",
        "I want to change the email on my profile",
        "someone else seems to have logged in as me",
        "please merge my two usernames into one",
        "I lost the device with my authenticator on it",
        "I would like my profile deleted for good",
    ),
    "repairs": (
        "the battery runs flat within an hour",
        "the screen flickers and then goes black",
        "the motor makes a grinding noise",
        "water leaks from the bottom of the machine",
        "the power button is stuck",
        "the charger gets too hot to touch",
        "one speaker crackles at any volume",
        "the hinge snapped when I opened the lid",
    ),
}
OPENINGS = ("", "Hello,", "Good morning,", "Sorry to bother you, but", "Third time writing:", "Quick one:")
CLOSINGS = ("", "Can you help?", "Thanks.", "This is urgent.", "What should I do?", "Please call me back.")
# The last requests of each team are kept for the test, so that it measures more than memory.
HELD_OUT = 2


def tickets(count: int, part: slice, wrong: float, rng: random.Random) -> list[dict[str, object]]:
    teams, found = list(REQUESTS.values()), []
    mislabelled = set(rng.sample(range(count), round(count * wrong)))
    for i in range(count):
        team = i % len(teams)
        text = f"{rng.choice(OPENINGS)} {rng.choice(teams[team][part])}. {rng.choice(CLOSINGS)}".strip()
        label = (team + rng.randrange(1, len(teams))) % len(teams) if i in mislabelled else team
        found.append({"text": text, "label": label, "wrong": label != team})
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tickets", type=int, required=True)
    parser.add_argument("--wrong", type=float, required=True, help="the share of training labels to spoil")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    rng = random.Random(0)
    train = tickets(args.tickets, slice(-HELD_OUT), args.wrong, rng)
    test = tickets(args.tickets // 4, slice(-HELD_OUT, None), 0, rng)
    for name, rows in (("train", train), ("test", test)):
        (args.out / f"{name}.json").write_text(json.dumps(rows, indent=1))
        print(f"{name}: {len(rows)} tickets")


if __name__ == "__main__":
    main()
