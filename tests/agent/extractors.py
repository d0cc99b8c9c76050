"""Scripted stand-ins for the model that learning asks."""

import json
import threading


def reply(*facts):
    return json.dumps({"memories": list(facts)})


class Parrot:
    """Extracts whatever the user said, word for word. `hold` makes it wait for `release`."""

    def __init__(self, *, hold=False):
        self.prompts = []
        self.asked, self.release = threading.Event(), threading.Event()
        if not hold:
            self.release.set()

    def __call__(self, prompt):
        self.prompts.append(prompt)
        self.asked.set()
        assert self.release.wait(120)
        lines = [line for line in prompt.splitlines() if line.startswith('"user": ')]
        return reply(*(json.loads(line.removeprefix('"user": ')) for line in lines))
