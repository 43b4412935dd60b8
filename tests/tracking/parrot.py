from tcup.protocol.trainable import Trainable


class Policy:
    def __init__(self, word):
        self.word = word

    def respond(self, user, **context):
        return f"{self.word} {user} {context}"


class Parrot(Trainable):
    name = "parrot"
    stages = ()

    def prepare(self, source, settings):
        raise NotImplementedError

    def evaluate(self, checkpoint, data, split, references=None):
        raise NotImplementedError

    def load(self, checkpoint):
        return Policy((checkpoint / "word.txt").read_text())
