"""A MultiWOZ dialogue system with no gold input: a state tracker, a dialogue manager, a policy and NLG."""
