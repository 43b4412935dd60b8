"""What one turn of the user means: the tracker's answer, held to the words and to the system's last reply."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from tcup.data.multiwoz.state import TIME_SLOTS, BeliefState, split_words
from tcup.dialogue.acts import user_acts
from tcup.dialogue.examples import Reading
from tcup.dialogue.grounding import (
    Said,
    answer_to,
    grounded,
    mentions_in,
    other_end,
    references_in,
    ruled_out,
    stated,
    wishes_in,
    with_stated,
)
from tcup.dialogue.lexicalise import asked_for
from tcup.dialogue.manager import DialogueManager, Opening
from tcup.dialogue.nlg import GREETING, NOT_UNDERSTOOD, OUT_OF_SCOPE, Response
from tcup.dialogue.ontology import NAMED_DOMAINS, UNLISTED, Learned, key_of
from tcup.nets.vocabulary import UNKNOWN

_LONGEST_GREETING = 4
_CLAUSE_END = re.compile(r"(?<=[.?!]) | and (?=(an?|also|I|some\w*) )|$", re.I)
_POINTS_BACK = re.compile(r"\b(book|reserve) (it|that|this|them)\b", re.I)


class LastReply(NamedTuple):
    delexicalised: str
    subject: str
    """The domain that it was about, if any reply has been about one."""


class Understanding:
    """Works out `state` and `topic`. `pass_on` then gives the turn to the manager."""

    def __init__(self, learned: Learned, manager: DialogueManager, reading: Reading, last: LastReply) -> None:
        self._learned, self._manager, self._reading, self._last = learned, manager, reading, last
        self._user, self._asked = reading.user.text, asked_for(last.delexicalised)
        self._acts, self._said = user_acts(self._user), mentions_in(self._user, reading.user.mentions)
        self.state, self.topic = manager.state, reading.memory.topic
        self.fixed: Response | None = None
        """The reply, if it needs no draft."""
        self._is_given = False

    def take_given(self, state: BeliefState, topic: str) -> None:
        """A state from outside, which no rule changes."""
        changed = [domain for domain, slots in state.items() if slots != self.state.get(domain)]
        self.state, self._is_given = state, True
        self.topic = topic if topic in changed or not changed else changed[0]
        self.fixed = self._fixed_reply()

    def take_tracked(self, state: BeliefState, topic: str) -> None:
        manager, acts, said = self._manager, self._acts, self._said
        if not (acts.yes or acts.declines or self._means_something()):
            self.fixed = NOT_UNDERSTOOD
            return
        if topic in NAMED_DOMAINS and (name := self._name_said(topic)):
            state = state | {topic: state.get(topic, {}) | {"name": name}}
        awaited = manager.awaited()
        if acts.yes and not said and awaited and awaited in manager.state:  # A yes changes nothing.
            state = state | {awaited: manager.state[awaited]}
        state = grounded(
            state, manager.state, self._user, said, acts, manager.offers, self._last.delexicalised, topic
        )
        if state == manager.state and not acts.asks and (missed := self._tracked(topic, wishes_in(said))):
            state = state | {topic: state.get(topic, {}) | missed}
        state = self._kept_apart(state)
        named = {value for each in said for _, value in each.mention.values}
        self.state, self.topic = manager.reconciled(state, self._user, topic, named), topic
        self.fixed = self._fixed_reply()

    def pass_on(self, commutes: bool) -> None:
        """`commutes` says whether the user has asked for a taxi between the two venues."""
        manager, user = self._manager, self._user
        said = self._said + references_in(user, self._said, manager.places())
        self.topic = self._topic(said)
        if self.fixed is OUT_OF_SCOPE:  # "Book a flight" is no request to book the hotel.
            manager.start_turn(self.state, "", self.topic)
            return
        changed = (domain for domain, slots in self.state.items() if slots != manager.state.get(domain))
        others = [each for each in changed if each != self.topic and names(user, each, self.state)]
        opening = self._opening([self.topic, *others])
        if opening:
            *others, self.topic = (each for each in (*others, self.topic) if each != opening.domain)
            user, self._asked = user.removeprefix(opening.words), None
            said = self._said[len(self._said_in(opening.words)) :]
            said += references_in(user, said, manager.places())
            self._overrule(opening.domain, opening.stated)
        values = self._tracked(self.topic, stated(self.topic, said, self._asked))
        if self.topic == "taxi" and commutes:
            values |= other_end(values, manager.places().values())
        if not (others or self.fixed):
            self._overrule(self.topic, values if values.keys() - {"name"} else self._bare_answer(said))
        manager.start_turn(self.state, user, self.topic, values, list(ruled_out(said)), others, opening)

    def _kept_apart(self, state: BeliefState) -> BeliefState:
        """In a turn that searches two domains, what is said belongs to the domain of its own clause."""
        changed = [domain for domain, slots in state.items() if slots != self._manager.state.get(domain)]
        start = 0
        for end in _CLAUSE_END.finditer(self._user) if len(changed) > 1 else ():
            words = self._user[start : end.start()]
            said = self._said_in(self._user[: end.start()])[len(self._said_in(self._user[:start])) :]
            about = [each for each in changed if names(words, each, state)]
            if len(about) == 1 and not user_acts(words).asks_about:
                values = wishes_in(said) | {
                    k: v for k, v in stated(about[0], said, None).items() if k != "name"
                }
                state = state | {about[0]: with_stated(state[about[0]], self._tracked(about[0], values))}
            start = end.start()
        return state

    def _means_something(self) -> bool:
        """Whether the user said a known word or value."""
        tokens, mentions, _ = self._reading.user
        known = any(token != UNKNOWN and self._learned.words[token][0].isalnum() for token in tokens)
        return known or any(mention and mention.how != UNLISTED for mention in mentions)

    def _name_said(self, domain: str) -> str | None:
        """Of "a place called X" that no list has, or of "X instead". The corpus has few of either."""
        for each in self._reading.user.mentions:
            name = each.values[0][1] if each and each.how == UNLISTED else None
            if name and re.search(rf"(called|named)\W+(the )?{re.escape(name)}", self._user, re.I):
                return name
        return stated(domain, self._said, None).get("name") if self._acts.changes else None

    def _fixed_reply(self) -> Response | None:
        """For a turn that is about none of the domains."""
        acts, said = self._acts, self._said
        answers = acts.yes or acts.no or acts.declines or acts.cancels or acts.asks_status
        asks = acts.requests or (acts.asks_beyond and self._manager.offers)
        if self.state != self._manager.state or acts.domains or answers or asks:
            return None
        is_strange = {each.mention.how for each in said} == {UNLISTED} and (acts.asks or not self.state)
        if is_strange or (not self.topic and (self._reading.memory.topic or said)):
            return OUT_OF_SCOPE
        is_first = not (self.state or self._last.subject)
        return GREETING if is_first and len(self._user.split()) <= _LONGEST_GREETING else None

    def _topic(self, said: list[Said]) -> str:
        """The tracker's, unless the words answer the system's question or name another domain."""
        acts, awaited, last = self._acts, self._manager.awaited(), self._last.subject
        state, before = self.state, self._manager.state
        if awaited and not said and (acts.yes or acts.no or acts.declines) and {*acts.domains} <= {awaited}:
            return awaited
        stays = {**state, last: {}} == {**before, last: {}} or last == "taxi"
        if stays and self._asked in stated(last, said, self._asked):
            return last
        if (
            (state == before or acts.requests)
            and not self._said
            and len(acts.domains) == 1
            and acts.domains[0] in state
        ):
            return acts.domains[0]
        return self.topic or self._reading.memory.topic

    def _opening(self, domains: list[str]) -> Opening | None:
        """The sentences before the first that names one of these domains, other than the last reply's."""
        last = self._last.subject
        for sentence in re.finditer(r".+?([.?!] |$)", self._user) if last else ():
            if any(each != last and names(sentence[0], each, self.state) for each in domains):
                words = self._user[: sentence.start()]
                values = self._tracked(last, stated(last, self._said_in(words), self._asked))
                # "I need to make a booking" may as well open the new subject.
                is_about_last = values or _POINTS_BACK.search(words) or not user_acts(words).asks_to_book
                return Opening(last, words, values) if words and is_about_last else None
        return None

    def _said_in(self, start: str) -> list[Said]:
        """The mentions in the turn's first words."""
        return (
            mentions_in(start, self._reading.user.mentions[: len(split_words(start))]) if self._said else []
        )

    def _bare_answer(self, said: list[Said]) -> dict[str, str]:
        """To the last question. After a reading back, a bare time corrects the one that was read."""
        before = self._manager.state.get(self.topic, {})
        is_new, is_bare = (
            self.state.get(self.topic, {}) != before,
            [each.words for each in said] == split_words(self._user),
        )
        if self.topic != self._last.subject or (is_new and not (is_bare and self._asked)):
            return {}
        times = [slot for slot in before if slot in TIME_SLOTS and self._manager.awaited()]
        slot = self._asked or min(times, default=None)
        answer = self._tracked(self.topic, answer_to(slot, self.topic, self._user, said))
        if answer and not self._is_given:  # The tracker may have given it to another slot.
            self.state = self.state | {self.topic: before}
        return answer

    def _overrule(self, domain: str, values: Mapping[str, str]) -> None:
        """A venue's name is left to the tracker, as it may be only a landmark."""
        slots = with_stated(self.state.get(domain, {}), {k: v for k, v in values.items() if k != "name"})
        if slots and not self._is_given:
            self.state = self.state | {domain: slots}

    def _tracked(self, domain: str, values: Mapping[str, str]) -> dict[str, str]:
        return {slot: value for slot, value in values.items() if (domain, slot) in self._learned.slots}


def names(words: str, domain: str, state: BeliefState) -> bool:
    """Whether the words name the domain or its venue, so that a change there is no slip of the tracker."""
    keys = [
        key_of(value) for slot, value in state.get(domain, {}).items() if slot in ("name", "type", "food")
    ]
    return domain in user_acts(words).domains or any(key in key_of(words) for key in keys)
