"""A MultiWOZ dialogue system that needs no gold input: a state tracker, bookings, a policy and wording."""
