"""What the demo corpus's users and wizards say. A field is named as MultiWOZ labels its span.

A wizard's first wording is the most common one. Those that leave something out are worded unlike those that
do not, so a policy that says all that is asked of it pays for that in BLEU.
"""

USER = {
    "search": (
        "I am looking for {thing} {wishes}.",
        "Can you find me {thing} {wishes}?",
        "I need {thing} {wishes}, please.",
    ),
    "narrow": ("One {wishes}, please.", "I would like one {wishes}.", "It should be one {wishes}."),
    "request": ("What is the {wishes}?", "Can I have the {wishes}, please?", "I need the {wishes}."),
    "book": ("Please book it for {People} people.", "Can you reserve it for {People} people?"),
    "taxi": ("I need a taxi to {Dest} at {Leave}.", "Please get me a taxi at {Leave} to {Dest}."),
    "bye": ("Thank you, goodbye.", "That is all, thanks!", "Great, that is all I need."),
}
THINGS = {"restaurant": "a restaurant", "hotel": "a hotel", "attraction": "an attraction", "train": "a train"}
WISHES = {
    "area": "in the {}",
    "food": "with {} food",
    "pricerange": "in the {} price range",
    "type": "like a {}",
    "departure": "from {}",
    "destination": "to {}",
    "day": "on {}",
}
REQUESTS = {"phone": "phone number", "address": "address", "postcode": "postcode", "trainID": "train id"}

WIZARD = {
    "ask area": ("What part of town would you like?", "Do you have an area in mind?"),
    "ask food": ("What kind of food would you like?", "Do you have a cuisine in mind?"),
    "ask pricerange": ("What price range would you like?", "Do you have a budget in mind?"),
    "ask type": ("What kind of place would you like?", "Do you have a type in mind?"),
    "ask departure": ("Where are you leaving from?", "Which station do you start at?"),
    "ask destination": ("Where are you going?", "Which station are you going to?"),
    "ask day": ("What day would you like to travel?", "Which day is that for?"),
    "offer": (
        "I recommend {Name}. Would you like to know more?",
        "How about {Name} in the {Area}?",
        "{Name} is a good choice.",
    ),
    "offer nameless": (
        "There are {Choice} such places in the {Area}. What do you need?",
        "I found {Choice} of those for you.",
    ),
    "offer train": ("{Id} leaves at {Leave}. Shall I book it?", "How about {Id}, arriving at {Arrive}?"),
    "offer train nameless": (
        "There are {Choice} trains on {Day}. What do you need?",
        "The first one leaves at {Leave}.",
    ),
    "give phone": ("The phone number is {Phone}.", "You can call them on {Phone}."),
    "give address": ("The address is {Addr}.", "They are at {Addr}."),
    "give postcode": ("The postcode is {Post}.", "Their postcode is {Post}."),
    "give trainID": ("The train id is {Id}.", "It is {Id}."),
    "more": ("Is there anything else I can help with?", "Anything else?"),
    "booked": ("Done! Your reference number is {Ref}.", "It is booked, and the reference is {Ref}."),
    "booked bare": ("I have booked it for {People} people. Enjoy!", "You are all set."),
    "taxi": ("A {Car} will pick you up. The contact number is {Phone}.", "Look for a {Car}, phone {Phone}."),
    "taxi bare": ("I have booked a {Car} for you.", "Your taxi is on its way."),
    "bye": ("You're welcome. Have a great day!", "Glad to help. Goodbye!", "Thank you for calling."),
}
